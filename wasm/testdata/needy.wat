;; An import that isolate does not provide.
(module (import "env" "secret" (func)) (func (export "_start")))
