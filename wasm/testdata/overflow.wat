;; Its second element segment ends one past its table.
(module
  (table 2 funcref)
  (elem (i32.const 1) $start)
  (elem (i32.const 1) $start $start)
  (func $start (export "_start")))
