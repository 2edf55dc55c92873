local function count(limit)
  local composite, found = {}, 0
  for n = 1, limit do composite[n] = false end
  for n = 2, limit do
    if not composite[n] then
      found = found + 1
      for multiple = n + n, limit, n do composite[multiple] = true end
    end
  end
  return found
end

for _ = 1, 20 do print(count(200000)) end
