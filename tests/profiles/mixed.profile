clif-fold profile 1
function 21f9381820b69559 0000000000000000 2 negate
ran 25 50
function 8635958aa14f8dc7 0000000000000000 3 unused
function b89e1ef0674831cb 0000000000000000 2 double
ran 75 150
function ed2ce798102fee24 afe4277c1c86685f 18 sum
ran 1 1304
edges 1 0 100 0 100 99 1
target 0 75 double
target 0 25 negate
end
