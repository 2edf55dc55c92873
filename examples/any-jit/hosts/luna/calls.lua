local function paths(right, down)
  if right == 0 or down == 0 then return 1 end
  return paths(right - 1, down) + paths(right, down - 1)
end

print(paths(12, 12))
