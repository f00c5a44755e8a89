# scripts/package fills in the variables, and runs nfpm in the folder that it staged.
name: isolate-sandbox
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: utils
priority: optional
maintainer: Isolate maintainers <maintainers@users.noreply.isolate.example>
homepage: https://github.com/isolate/isolate
license: Apache-2.0
description: |
  sandbox for untrusted commands
  Runs a command in Linux namespaces, under a seccomp filter and cgroup limits,
  with one policy for files, network, commands and WebAssembly guests.
# The contest judge ioi/isolate has a program of the same name.
conflicts: [isolate]
contents:
  - {src: isolate, dst: /usr/bin/isolate}
  - {src: man/*.gz, dst: /usr/share/man/man1/}
  - {src: completions/isolate.bash, dst: /usr/share/bash-completion/completions/isolate}
  - {src: completions/isolate.zsh, dst: /usr/share/zsh/vendor-completions/_isolate}
  - {src: completions/isolate.fish, dst: /usr/share/fish/vendor_completions.d/isolate.fish}
  - {src: apparmor/isolate, dst: /usr/share/isolate-sandbox/apparmor/isolate}
  - {src: LICENSE, dst: /usr/share/doc/isolate-sandbox/copyright}
  - {src: README.md, dst: /usr/share/doc/isolate-sandbox/README.md}
  - {src: docs, dst: /usr/share/doc/isolate-sandbox/docs, type: tree}
scripts:
  postinstall: ../deb/postinst
  preremove: ../deb/prerm
