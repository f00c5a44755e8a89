//! Library uses Rust's standard library on an empty working folder, and prints what each step gave.

use std::fmt::Debug;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};

fn show<T: Debug>(what: &str, step: impl FnOnce() -> io::Result<T>) {
    match step() {
        Ok(value) => println!("{what}: {value:?}"),
        Err(err) => println!("{what}: errno {}", err.raw_os_error().unwrap_or(-1)),
    }
}

fn names(folder: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

#[allow(deprecated)] // the only stable way to make a symlink on WASI
fn symlink(content: &str, path: &str) -> io::Result<()> {
    fs::soft_link(content, path)
}

fn main() {
    show("make folders", || fs::create_dir_all("a/b/c").and_then(|_| fs::create_dir_all("./a/b/")));
    show("write and read", || fs::write("a/f", "one").and_then(|_| fs::read_to_string("./a/b/../f")));
    show("append", || {
        OpenOptions::new().append(true).open("a/f")?.write_all(b"two")?;
        fs::read_to_string("a/f")
    });
    show("create anew", || OpenOptions::new().write(true).create_new(true).open("a/f").map(drop));
    show("seek, write and shorten", || {
        let mut file = OpenOptions::new().read(true).write(true).open("a/f")?;
        file.seek(SeekFrom::End(-3))?;
        file.write_all(b"T")?;
        file.set_len(5)?;
        file.sync_all()?;
        file.rewind()?;
        let mut text = String::new();
        file.read_to_string(&mut text).map(|_| text)
    });
    show("write to what is open for reading", || File::open("a/f")?.write(b"x"));
    show("copy", || fs::copy("a/f", "a/b/copy"));
    show("hard link", || fs::hard_link("a/f", "hard").and_then(|_| fs::read_to_string("hard")));
    show("symlink", || symlink("../f", "a/b/soft").and_then(|_| fs::read_to_string("a/b/soft")));
    show("read the symlink", || fs::read_link("a/b/soft"));
    show("a long symlink", || symlink(&"x/".repeat(200), "long").and_then(|_| fs::read_link("long")).map(|to| to.as_os_str().len()));
    show("metadata", || Ok((fs::metadata("a/b/soft")?.len(), fs::symlink_metadata("a/b/soft")?.is_symlink(), fs::metadata("a")?.is_dir())));
    show("list", || names("a/b"));
    show("list a file", || names("a/f"));
    show("read a folder", || fs::read("a"));
    show("rename a folder", || fs::rename("a", "z").and_then(|_| fs::read_to_string("z/b/soft")));
    show("rename to another preopened folder", || fs::rename("z/b/copy", "/other/copy").and_then(|_| names("/other")));
    show("list many", || {
        for i in 0..400 {
            File::create(format!("z/b/c/a-name-that-is-rather-long-{i}"))?;
        }
        Ok(names("z/b/c")?.len())
    });
    show("remove a tree", || fs::remove_dir_all("z").and_then(|_| fs::metadata("z").map(drop).or(Ok(()))));
    show("what is left", || names("."));
}
