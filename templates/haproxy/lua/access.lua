-- Written by gaudi-fleet. Looks up a client's API key by its hash, and lists the services that the key may use.

local rules = require("rules")

local access = {}

local NO_NAME = "-"
local ANONYMOUS = {name = NO_NAME, services = {}}

-- All keys by their SHA-256: the named ones, and those of the services' `api_keys`.
local keys = {}
for digest, key in pairs(rules.named_keys and require("keys") or {}) do
  keys[digest] = key
end
for name, service in pairs(rules.services) do
  if service.key_file then
    for digest in io.lines(service.key_file) do
      keys[digest] = keys[digest] or {name = NO_NAME, services = {}}
      keys[digest].services[name] = true
    end
  end
end

-- Return the key with one of these hashes, and its hash. A client with no known key may use the open services.
function access.key(...)
  for _, digest in ipairs({...}) do
    if keys[digest] then return keys[digest], digest end
  end
  return ANONYMOUS, ""
end

-- Return those of the services that a key may use, in their order.
function access.usable(key, services)
  local usable = {}
  for _, name in ipairs(services or {}) do
    if key.services[name] or not rules.services[name].needs_key then usable[#usable + 1] = name end
  end
  return usable
end

return access
