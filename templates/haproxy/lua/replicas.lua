-- Written by gaudi-fleet. Counts the replicas of a service that can take a request.

local replicas = {}

-- `nbsrv` is quick, but gives 0 in a worker that a reload is stopping. So only the backend's own count may say no.
function replicas.more_than(txn, service, count)
  return txn.f:nbsrv(service) > count or core.backends[service]:get_stats().act > count
end

return replicas
