local function count(limit)
  local marks = {}
  for n = 1, limit do marks[n] = 0 end
  local found = 0
  for n = 2, limit do
    if marks[n] == 0 then
      found = found + 1
      for multiple = n + n, limit, n do marks[multiple] = 1 end
    end
  end
  return found
end

for _ = 1, 20 do print(count(200000)) end
