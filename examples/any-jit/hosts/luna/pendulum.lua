local function swing(steps)
  local label = tostring(steps)
  local angle, speed, step = 0.3, 0.0, 0
  while step < steps do
    speed = speed - angle * 0.01
    angle = angle + speed * 0.01
    step = step + 1
  end
  return label .. " " .. angle
end

for _ = 1, 20 do print(swing(1000000)) end
