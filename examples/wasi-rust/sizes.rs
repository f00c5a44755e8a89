//! Sizes lists the files beneath a folder, with their sizes. It is an ordinary Rust program,
//! and can see only the folders that it is given. Before Rust 1.78, the target is wasm32-wasi.
//!
//!     rustc --target wasm32-wasip1 -O examples/wasi-rust/sizes.rs
//!     isolate wasm run --dir .:ro sizes.wasm -- examples

use std::{env, fs, io, path::Path, process};

fn list(folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        if entry.file_type()?.is_dir() {
            list(&entry.path())?;
        } else {
            println!("{} {}", entry.metadata()?.len(), entry.path().display());
        }
    }
    Ok(())
}

fn main() {
    let folder = env::args().nth(1).unwrap_or_else(|| ".".into());
    if let Err(err) = list(Path::new(&folder)) {
        eprintln!("{folder}: {err}");
        process::exit(1);
    }
}
