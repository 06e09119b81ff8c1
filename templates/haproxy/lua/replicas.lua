-- Written by gaudi-fleet. Counts the replicas of a service that can take a request.

local replicas = {}

function replicas.count(txn, service)
  local count = txn.f:nbsrv(service)
  if count > 0 or txn.sf:stopping() == "0" then return count end
  -- A worker that a reload is stopping has an `nbsrv` of 0. `get_stats` would know better, but fails on HAProxy 2.8.0.
  for server in pairs(core.backends[service].servers) do
    if txn.sf:srv_is_up(service .. "/" .. server) == "1" then count = count + 1 end
  end
  return count
end

return replicas
