;; A start function that never ends.
(module (func $start (loop $l (br $l))) (start $start) (func (export "_start")))
