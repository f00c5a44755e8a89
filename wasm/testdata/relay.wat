;; Its exports are the host's own functions.
(module
  (func (export "execute") (import "isolate" "host_call") (param i32 i32) (result i64))
  (func (export "write") (import "wasi_snapshot_preview1" "fd_write") (param i32 i32 i32 i32) (result i32))
  (memory (export "memory") 1)
  (data (i32.const 0) "\08\00\00\00\02\00\00\00hi")
  (func (export "alloc") (param i32) (result i32) (i32.const 1024)))
