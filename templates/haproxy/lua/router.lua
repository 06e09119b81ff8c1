-- Written by gaudi-fleet. Chooses the HAProxy backend for a request by its port and its `model`, or refuses it.
-- entrance.lua has already checked the request's API key, route and limits.

local access = require("access")
local replicas = require("replicas")
local replies = require("replies")
local rules = require("rules")

local ESCAPES = {b = "\b", f = "\f", n = "\n", r = "\r", t = "\t"}

-- Decode the inside of a JSON string, since each client has its own way to write `/`, `<` and accents.
local function unescaped(text)
  local parts, at = {}, 1
  while true do
    local plain, char, after = text:match("^([^\\]*)\\(.)()", at)
    if not plain then return table.concat(parts) .. text:sub(at) end
    local unit = char == "u" and tonumber(text:match("^%x%x%x%x", after) or "", 16)
    local low = unit and unit >> 10 == 0x36 and tonumber(text:match("^\\u([dD][c-fC-F]%x%x)", after + 4) or "", 16)
    if low then
      char, after = utf8.char(0x10000 + ((unit & 0x3FF) << 10) + (low & 0x3FF)), after + 10
    elseif unit then
      char, after = utf8.char(unit), after + 4
    else
      char = ESCAPES[char] or char
    end
    parts[#parts + 1], at = plain .. char, after
  end
end

-- Return the services that may answer, in order of preference, or else nil and the name of a refusal.
local function candidates(txn)
  local port, model = rules.ports[txn:get_var("txn.port")], unescaped(txn:get_var("txn.model") or "")
  if not port then return nil, "no_replica" end -- A deploy removed the port while the reader had the request.
  if not port.is_endpoint then txn:set_var("txn.service", port.services[1]) end
  if txn:get_var("txn.unread") then return nil, "no_reader" end
  if not port.is_endpoint then
    if model ~= "" and not port.models[model] then return nil, "unknown_model" end
    return port.services
  end
  if (txn:get_var("txn.size") or 0) > rules.largest_body then return nil, "too_large" end
  if model == "" then return nil, "no_model" end
  local key, digest = access.key(txn:get_var("txn.digest") or "")
  local usable = access.usable(key, port.models[model])
  if #usable > 0 then return usable end
  return nil, port.models[model] and digest == "" and "no_key" or "unknown_model"
end

core.register_action("route", {"http-req"}, function(txn)
  local services, refusal = candidates(txn)
  if not services then return replies.refuse(txn, refusal) end
  for _, name in ipairs(services) do
    if replicas.more_than(txn, name, 0) then
      txn:set_var("txn.service", name)
      local room = rules.services[name].room
      local filled = room and txn.f:be_conn(name) // room
      if room and not replicas.more_than(txn, name, filled) then return replies.refuse(txn, "queue_full") end
      return txn:set_var("txn.admitted", true)
    end
  end
  txn:set_var("txn.service", services[1])
  replies.refuse(txn, "no_replica")
end)
