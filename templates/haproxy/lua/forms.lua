-- Written by gaudi-fleet. Finds the field `model` in a multipart form. HAProxy's patterns stop at a file's first NUL.

local MOST_PARTS = 1000

-- The result is written like the inside of a JSON string, and is empty if the field has not arrived.
core.register_fetches("form_model", function(txn)
  local boundary = txn.f:req_fhdr("content-type"):match(';%s*[Bb][Oo][Uu][Nn][Dd][Aa][Rr][Yy]="?([^";]+)')
  local body = txn.f:req_body() or ""
  local start = boundary and body:find("--" .. boundary, 1, true)
  for _ = 1, MOST_PARTS do
    local finish = start and body:find("\r\n--" .. boundary, start + 1, true)
    if not finish then break end
    local headers, value = body:sub(start, math.min(finish - 1, start + 2048)):match("^(.-\r\n)\r\n(.*)")
    if headers and headers:lower():find(';%s*name="?model"?%s*[;\r]') then return (value:gsub("\\", "\\\\")) end
    start = finish
  end
  return ""
end)
