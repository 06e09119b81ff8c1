-- Written by gaudi-fleet. Answers GET /v1/models and GET /v1/models/ID, with OpenAI's fields and Anthropic's.

local access = require("access")
local replies = require("replies")
local rules = require("rules")

local models = {}

local LOADED = os.time()
local CARD = '{"id":%s,"object":"model","created":%d,"owned_by":"gaudi-fleet","max_model_len":%s,'
  .. '"type":"model","display_name":%s,"created_at":"%s"}'
local LIST = '{"object":"list","data":[%s],"has_more":false,"first_id":%s,"last_id":%s}'

local function json_string(text)
  return '"' .. text:gsub('[%c"\\]', function(char) return ("\\u%04x"):format(char:byte()) end) .. '"'
end

-- Return a name's entry, or nil if the key may not use it. Its context is the shortest that a request may meet.
local function card(port, key, name)
  local services, context = access.usable(key, port.models[name]), math.maxinteger
  if #services == 0 then return nil end
  for _, service in ipairs(services) do
    context = math.min(context, rules.services[service].context or 0)
  end
  local id = json_string(name)
  return CARD:format(id, LOADED, context > 0 and context or "null", id, os.date("!%Y-%m-%dT%H:%M:%SZ", LOADED))
end

function models.list(txn, port, key)
  local cards, ids = {}, {}
  for _, name in ipairs(port.names) do
    local found = card(port, key, name)
    if found then cards[#cards + 1], ids[#ids + 1] = found, json_string(name) end
  end
  replies.answer(txn, 200, LIST:format(table.concat(cards, ","), ids[1] or "null", ids[#ids] or "null"))
end

function models.retrieve(txn, port, key, encoded)
  local name = encoded:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
  local found = card(port, key, name)
  if not found then return replies.refuse(txn, "unknown_model") end
  replies.answer(txn, 200, found)
end

return models
