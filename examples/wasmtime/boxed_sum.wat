;; Sums floats that are held in an integer local, as a compiler that copies structs by words would.
(module
  (func (export "run") (param $n i32) (result i64)
    (local $sum i64)
    (loop $again
      (local.set $sum (i64.reinterpret_f64 (f64.add (f64.reinterpret_i64 (local.get $sum)) (f64.const 0.5))))
      (br_if $again (i32.gt_s (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (i32.const 0))))
    (local.get $sum)))
