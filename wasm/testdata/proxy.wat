;; A skill that passes each line of its input that starts with "{" to host_call, and
;; answers with the last reply, or else with its input. It logs the input.
(module
  (import "librefang" "host_call" (func $call (param i32 i32) (result i64)))
  (import "openfang" "host_log" (func $log (param i32 i32 i32)))
  (memory (export "memory") 400)
  (global $free (mut i32) (i32.const 16))
  (func (export "alloc") (param $size i32) (result i32)
    (global.get $free)
    (global.set $free (i32.add (global.get $free) (local.get $size))))
  (func (export "execute") (param $at i32) (param $length i32) (result i64)
    (local $end i32) (local $line i32) (local $answer i64)
    (call $log (i32.const 1) (local.get $at) (local.get $length))
    (local.set $answer (i64.or (i64.shl (i64.extend_i32_u (local.get $at)) (i64.const 32)) (i64.extend_i32_u (local.get $length))))
    (local.set $end (i32.add (local.get $at) (local.get $length)))
    (loop $lines
      (local.set $line (local.get $at))
      (block $found (loop $scan
        (br_if $found (i32.eq (local.get $at) (local.get $end)))
        (br_if $found (i32.eq (i32.load8_u (local.get $at)) (i32.const 10)))
        (local.set $at (i32.add (local.get $at) (i32.const 1)))
        (br $scan)))
      (if (i32.eq (i32.load8_u (local.get $line)) (i32.const 123))
        (then (local.set $answer (call $call (local.get $line) (i32.sub (local.get $at) (local.get $line))))))
      (br_if $lines (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $end))))
    (local.get $answer)))
