package doctor

import (
	"context"
	"errors"
	"os"
	"strings"
)

// hiding returns a check that a file is hidden when writes are in the given mode.
func hiding(writes, by string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		dir, err := os.MkdirTemp("", "isolate-doctor-")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(dir)
		if err := errors.Join(os.WriteFile(dir+"/hidden", nil, 0o600), os.WriteFile(dir+"/shown", nil, 0o600)); err != nil {
			return "", err
		}
		_, listed, err := succeed(ctx, "echo *", "sandbox.root="+dir, "sandbox.caches=false", "sandbox.writes="+writes, "hide=hidden")
		if err != nil {
			return "", err
		}
		if listed != "shown\n" {
			return "", errors.New("with one of two files hidden, a command saw: " + listed)
		}
		return by + " hid a file under --writes " + writes, nil
	}
}

func landlock(ctx context.Context) (string, error) {
	r, out, err := run(ctx, "echo started; env true", "capabilities=ShellExec(sh)")
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(out, "started") || r.ExitCode != 126 {
		return "", errors.New("a shell that was granted alone said: " + out)
	}
	return "a program that no ShellExec grant names was refused", nil
}

// network sends nothing: the sandbox's own name server makes the address up.
func network(ctx context.Context) (string, error) {
	_, _, err := succeed(ctx, "getent hosts listed.test && ! getent hosts other.test", "network.allow=listed.test")
	return "under --allow-host, the listed name had an address and another had none", err
}

// landlockBackend tries the back end that needs no namespaces, on a file of its own making.
func landlockBackend(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "isolate-doctor-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(dir+"/file", []byte("outside"), 0o600); err != nil {
		return "", err
	}
	const script = `echo inside > ~/file && cat ~/file && ! cat "$FILE" && ! chmod 644 "$FILE"`
	_, out, err := succeed(ctx, script, "sandbox.backend=landlock", "env.set=FILE="+dir+"/file")
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(out, "inside") {
		return "", errors.New("under --backend landlock, a command said: " + out)
	}
	return "under --backend landlock, which needs no namespaces, a command could neither read nor change a file outside", nil
}
