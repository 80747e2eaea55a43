-- A script in argocd-cm gets neither the string nor the math library.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready, conditions.Stalled

-- Until the generations agree, the conditions are about an older spec.
if ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the controller to see this plan" }
end

local health = "Progressing"
if stalled ~= nil and stalled.status == "True" then
  health = "Degraded"
elseif ready.status == "True" then
  -- A Ready plan is Healthy even under spec.suspend, because Suspended would hold a sync wave for nothing.
  health = "Healthy"
elseif ready.reason == "Suspended" or ready.reason == "OutsideWindow" then
  health = "Suspended"
end
return { status = health, message = ready.reason .. ": " .. ready.message }
