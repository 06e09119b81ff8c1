-- Written by gaudi-fleet. Checks a request's API key, route and limits in HAProxy, before any of its body is read.
-- A request goes on only if `txn.admitted` is set, so an error here lets nothing in.

local access = require("access")
local models = require("models")
local replicas = require("replicas")
local replies = require("replies")
local rules = require("rules")

local MINUTE = 60
local PLACE_PATIENCE_MS, PLACE_POLL_MS = 250, 10
local MOST_BODIES_IN_READER, READER_POLL_MS = 64, 100

-- For each key, a ring with the times of its last `requests_per_minute` requests.
local recent = {}

-- Count a request against a key's rate and return nil, or else return the seconds until there is room for one.
local function wait_for_rate(key)
  local ring, clock = recent[key] or {oldest = 1}, core.now()
  local now = clock.sec + clock.usec / 1e6
  local free_at = (ring[ring.oldest] or -math.huge) + MINUTE
  if now < free_at then return math.ceil(free_at - now) end
  ring[ring.oldest] = now
  ring.oldest = ring.oldest % key.requests_per_minute + 1
  recent[key] = ring
end

-- A client has its answer a moment before its place is free, so its next request may have to wait for that place.
local function finds_place(txn, key)
  for _ = 1, PLACE_PATIENCE_MS // PLACE_POLL_MS do
    if txn.c:table_conn_cur(key.name, "door:keys") < key.concurrent then return true end
    core.msleep(PLACE_POLL_MS)
  end
  return false
end

local function admit_within_limits(txn, key)
  if key.concurrent then
    if not finds_place(txn, key) then return replies.refuse(txn, "concurrency_limit") end
    txn:set_var("txn.concurrent", key.concurrent)
  end
  local wait = key.requests_per_minute and wait_for_rate(key)
  if wait then return replies.refuse(txn, "rate_limit", wait) end
  txn:set_var("txn.admitted", true)
end

core.register_action("admit", {"http-req"}, function(txn)
  local port, method, path = rules.ports[txn:get_var("txn.port")], txn.f:method(), txn.f:path() or ""
  local model = path:match("^/v1/models/(.+)")
  local route = model and "/v1/models/ID" or port.routes[path] and path
  if route then txn:set_var("txn.route", route) end

  -- Where a port has no `origins`, the engine answers browsers.
  if port.origins then
    local origin = txn.f:req_fhdr("origin")
    local allowed = port.origins["*"] and "*" or port.origins[origin] and origin
    if origin and allowed then txn:set_var("txn.origin", allowed) end
    if method == "OPTIONS" and route then return replies.answer(txn, 204, "") end
  end

  local key, digest = access.key(txn:get_var("txn.bearer") or "", txn:get_var("txn.api_key") or "")
  txn:set_var("txn.key", key.name)
  txn:set_var("txn.digest", digest)
  if #access.usable(key, port.services) == 0 then return replies.refuse(txn, "no_key") end
  if not route or (model and method ~= "GET") then return replies.refuse(txn, "unknown_route") end
  if model then return models.retrieve(txn, port, key, model) end
  if path == "/v1/models" and rules.front_door then return models.list(txn, port, key) end
  if port.is_endpoint and (tonumber(txn.f:req_fhdr("content-length")) or 0) > rules.largest_body then
    return replies.refuse(txn, "too_large")
  end
  admit_within_limits(txn, key)
end)

-- Two threads may each admit a key's last request. The one that is counted second is refused after all.
core.register_action("refuse_surplus", {"http-req"}, function(txn)
  txn:unset_var("txn.admitted")
  replies.refuse(txn, "concurrency_limit")
end)

-- Bodies fill the reader's memory and answers do not, so only the requests that it has not yet returned count.
core.register_action("await_reader", {"http-req"}, function(txn)
  local function open(stage) return txn.c:table_conn_cur(stage, "door:reader") end
  while open("sent") - open("returned") >= MOST_BODIES_IN_READER do core.msleep(READER_POLL_MS) end
end)

-- The file is in memory, so opening it never blocks.
local function is_held()
  local file = io.open(rules.held_file)
  if file then file:close() end
  return file ~= nil
end

-- The answer to /health: whether a replica serves on this port, and the balancer is not held.
core.register_fetches("healthy", function(txn, port)
  for _, service in ipairs(rules.ports[tonumber(port)].services) do
    if replicas.more_than(txn, service, 0) then return not is_held() end
  end
  return false
end)
