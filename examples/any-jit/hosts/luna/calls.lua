local function stairs(steps)
  if steps < 3 then return steps end
  return stairs(steps - 1) + stairs(steps - 2)
end

for _ = 1, 10 do print(stairs(30)) end
