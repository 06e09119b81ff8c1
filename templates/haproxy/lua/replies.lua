-- Written by gaudi-fleet. Sends HAProxy's own replies, such as errors, in the client's format: OpenAI's or Anthropic's.

local replies = {}

-- A refusal's name goes into the access log. Its `type` is OpenAI's word for it, and Anthropic's unless that is given.
local REFUSALS = {
  no_model = {status = 400, type = "invalid_request_error", message = "The request's body names no `model`."},
  no_key = {status = 401, type = "authentication_error", message = "A valid API key is needed."},
  unknown_route = {status = 404, type = "not_found_error", message = "No such route."},
  unknown_model = {
    status = 404, type = "not_found_error", message = "No such model. GET /v1/models lists those that you may use.",
  },
  too_large = {
    status = 413, type = "invalid_request_error", anthropic = "request_too_large",
    message = "The request's body is over the limit of 32 MiB.",
  },
  rate_limit = {status = 429, type = "rate_limit_error", message = "This key has used up its requests for the minute."},
  concurrency_limit = {
    status = 429, type = "rate_limit_error", retry_after = 1, message = "This key has too many requests at once.",
  },
  queue_full = {status = 429, type = "rate_limit_error", retry_after = 2, message = "The model's queue is full."},
  no_replica = {
    status = 503, type = "service_unavailable_error", anthropic = "overloaded_error", retry_after = 5,
    message = "No replica of this model is serving.",
  },
  no_reader = {
    status = 503, type = "service_unavailable_error", anthropic = "overloaded_error", retry_after = 5,
    message = "The balancer cannot read large requests at the moment.",
  },
}
local OPENAI_ERROR = '{"error":{"message":"%s","type":"%s","param":null,"code":%d}}'
local ANTHROPIC_ERROR = '{"type":"error","error":{"type":"%s","message":"%s"}}'

function replies.answer(txn, status, body)
  txn:set_var("txn.status", status)
  txn:set_var("txn.body", body)
end

function replies.refuse(txn, name, retry_after)
  local refusal = REFUSALS[name]
  if txn.f:req_fhdr("anthropic-version") or (txn.f:path() or ""):find("^/v1/messages") then
    replies.answer(txn, refusal.status, ANTHROPIC_ERROR:format(refusal.anthropic or refusal.type, refusal.message))
  else
    replies.answer(txn, refusal.status, OPENAI_ERROR:format(refusal.message, refusal.type, refusal.status))
  end
  txn:set_var("txn.refusal", name)
  txn:set_var("txn.retry_after", retry_after or refusal.retry_after or 0)
end

core.register_service("reply", "http", function(applet)
  local status, body = applet:get_var("txn.status") or 500, applet:get_var("txn.body") or ""
  local retry_after = applet:get_var("txn.retry_after") or 0
  applet:set_status(status)
  applet:add_header("content-length", #body)
  if body ~= "" then applet:add_header("content-type", "application/json") end
  if status == 401 then applet:add_header("www-authenticate", "Bearer") end
  if retry_after > 0 then applet:add_header("retry-after", retry_after) end
  applet:start_response()
  applet:send(body)
end)

return replies
