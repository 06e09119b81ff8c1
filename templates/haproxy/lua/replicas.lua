-- Written by gaudi-fleet. Counts the replicas of a service that can take a request.

local replicas = {}

-- `nbsrv` is quick, but counts too few: no canary that has a share, since that is a backup, and no replica at all in a
-- worker that a reload is stopping. So only a count of the servers that are up may say no. It includes ejected ones:
-- `get_stats` would know better, but fails on HAProxy 2.8.0.
function replicas.more_than(txn, service, count)
  if txn.f:nbsrv(service) > count then return true end
  local up = 0
  for server in pairs(core.backends[service].servers) do
    if txn.sf:srv_is_up(service .. "/" .. server) == "1" then up = up + 1 end
  end
  return up > count
end

return replicas
