-- Pickers for settings, sessions and turns, built on `vim.ui.select`, and the prompt for a secret.
local notify = require("agent-ls.ui.notify")
local server = require("agent-ls.server")

local M = {}

---Shows `options` in a picker. Calls `on_choice` with the selected value, or with nil if the user cancels or `options`
---is empty.
---@param prompt string
---@param options agent_ls.Option[]
---@param on_choice fun(value: string?)
function M.select_option(prompt, options, on_choice)
  if #options == 0 then
    notify("There is nothing to choose from.")
    return on_choice(nil)
  end
  local width = vim.iter(options):fold(0, function(max_width, option)
    return math.max(max_width, vim.api.nvim_strwidth(option.value))
  end)
  vim.ui.select(options, {
    prompt = prompt,
    kind = "agent-ls",
    format_item = function(option)
      local padding = (" "):rep(width - vim.api.nvim_strwidth(option.value) + 2)
      local text = option.value .. padding .. (option.detail or "") .. (option.current and " (current)" or "")
      return vim.trim((text:gsub("%c", " ")))
    end,
  }, function(option)
    on_choice(option and option.value)
  end)
end

---Reads a line without echoing it. Returns nil if the user cancels.
---@param prompt string
---@return string? secret
function M.read_secret(prompt)
  vim.fn.inputsave()
  local ok, secret = pcall(vim.fn.inputsecret, { prompt = prompt:gsub("%s*$", " "), cancelreturn = vim.NIL })
  vim.fn.inputrestore()
  vim.cmd("echo '' | redraw")
  return ok and secret ~= vim.NIL and secret or nil
end

---Calls `on_value` with `value`. If `value` is nil, the user first selects one of the server's choices for `setting`.
---@param setting string
---@param value? string
---@param on_value fun(value: string)
local function resolve_value(setting, value, on_value)
  if value then
    return on_value(value)
  end
  server.request("choices", { setting = setting }, function(options)
    M.select_option(setting:gsub("^%l", string.upper) .. ":", options, function(selected)
      if selected then
        on_value(selected)
      end
    end)
  end)
end

---Sets `setting` to `value`, or to a value that the user selects if `value` is nil.
---@param setting "model"|"posture"|"thinking"
---@param value? string
function M.change_setting(setting, value)
  resolve_value(setting, value, function(selected)
    server.request("choose", { [setting] = selected }, function(status)
      require("agent-ls.project").set_status(status)
      if not require("agent-ls.chat.windows").get_transcript_window() then
        notify(("The %s is %s."):format(setting, status[setting] or selected))
      end
    end)
  end)
end

---Resumes `session_id`, or a session that the user selects if it is nil, and opens the chat.
---@param session_id? string
function M.resume_session(session_id)
  resolve_value("session", session_id, function(selected)
    server.request("resume", { session = selected }, function()
      require("agent-ls.chat").open()
    end)
  end)
end

---Restores the state from just before `turn`, or before a turn that the user selects if it is nil. `force` overrides
---conflicts.
---@param turn? integer
---@param force? boolean
function M.restore_turn(turn, force)
  if turn then
    return server.execute_command("restore", { turn = turn, force = force })
  end
  server.request("history", nil, function(history)
    local turns = {}
    for _, event in ipairs(history.events) do
      if event.type == "turn_started" and not event.parent then
        local prompt = require("agent-ls.ui.styled_lines").truncate_text(event.prompt, 70)
        table.insert(turns, 1, { value = tostring(event.turn), detail = prompt })
      end
    end
    M.select_option("Go back to before turn:", turns, function(selected)
      if selected then
        M.restore_turn(tonumber(selected), force)
      end
    end)
  end)
end

return M
