-- Handles the server requests that need user input. Each handler suspends its request's coroutine until the user
-- answers.
local dialog = require("agent-ls.ui.dialog")
local styled_lines = require("agent-ls.ui.styled_lines")

local M = {}

---Calls `start` with a callback, suspends the current coroutine until that callback runs, and returns its argument.
---@generic T
---@param start fun(resolve: fun(value: T?))
---@return T?
local function await_callback(start)
  local thread = coroutine.running()
  start(vim.schedule_wrap(function(value)
    assert(coroutine.resume(thread, value))
  end))
  return coroutine.yield()
end

---Shows `dialog_spec` and returns the answer, or nil if the dialog is cancelled.
---@param dialog_spec agent_ls.Dialog
---@return any answer
local function await_dialog(dialog_spec)
  return await_callback(function(resolve)
    dialog.enqueue(dialog_spec, resolve)
  end)
end

---Returns a dialog action that reads a line of text and answers with `to_answer(text)`. Cancelling the input leaves the
---dialog open.
---@param options { prompt: string, default?: string }
---@param to_answer fun(text: string): any
local function create_input_action(options, to_answer)
  return function(submit_answer)
    vim.ui.input(options, function(text)
      if text then
        submit_answer(to_answer(text))
      end
    end)
  end
end

---Returns the dialog lines for `approval`: its diff or subject, its reason, and the rules that can be allowed.
local function render_approval(approval)
  local rules = approval.rules[1] and "\nWith a or s, it allows " .. table.concat(approval.rules, ", ") or ""
  local explanation = styled_lines.from_text(approval.reason .. rules, "AgentLsMuted")
  if approval.diff then -- The explanation comes first, because a long diff would push it out of view.
    return vim.list_extend(
      vim.list_extend(explanation, { styled_lines.BLANK }),
      styled_lines.from_diff(approval.diff, { headers = true })
    )
  end
  local code = approval.tool == "bash" and { filetype = "bash" } or nil
  local body = vim.tbl_map(function(text)
    return { text = text, code = code }
  end, styled_lines.split_text(approval.subject))
  return vim.list_extend(vim.list_extend(body, { styled_lines.BLANK }), explanation)
end

---Handles `agentLs/approve`. Returns the user's decision, or a denial if the dialog is cancelled.
---@return { choice: string, reason?: string, rules?: string[] }
function M.request_approval(approval)
  local denial = { choice = "deny" }
  local actions = {
    { key = "y", label = "yes", answer = { choice = "once" } },
    { key = "n", label = "no", answer = denial },
    {
      key = "r",
      label = "no, but…",
      run = create_input_action({ prompt = "Tell the agent what to do instead: " }, function(reason)
        return { choice = "deny", reason = reason }
      end),
    },
  }
  if #approval.rules > 0 then
    table.insert(actions, { key = "a", label = "for session", answer = { choice = "session" } })
    table.insert(actions, { key = "s", label = "save", answer = { choice = "always" } })
  end
  return await_dialog({
    title = approval.diff and ("Change %s?"):format(approval.subject)
      or approval.tool == "bash" and "Run this command?"
      or ("Allow %s?"):format(approval.tool),
    body = render_approval(approval),
    actions = actions,
    session = approval.session,
    call_id = approval.id,
  }) or denial
end

---Returns a dialog that lists `options` by number. Its answer is the selected option's index; the first nine have keys.
---@param options { value: string, detail?: string }[]
---@return agent_ls.Dialog
local function create_choice_dialog(title, text, options)
  local body = styled_lines.from_text(text)
  local actions = {}
  vim.list_extend(body, { options[1] and styled_lines.BLANK })
  for number, option in ipairs(options) do
    local detail = (option.detail or "") ~= "" and "  " .. option.detail or ""
    table.insert(
      body,
      styled_lines.from_chunks({ { number .. " ", "AgentLsKey" }, { option.value }, { detail, "AgentLsMuted" } })
    )
    if number <= 9 then
      local label = number == 1 and "choose" or nil
      table.insert(
        actions,
        { key = tostring(number), hint = "1-" .. math.min(#options, 9), label = label, answer = number }
      )
    end
  end
  return { title = title, body = body, actions = actions }
end

---Handles `agentLs/question`. The answer is null if the user skips or cancels the question.
---@return { answer: any }
function M.ask_question(question)
  local pickers = require("agent-ls.pickers")
  local answer
  if question.kind == "secret" then
    answer = pickers.read_secret(question.text)
  elseif question.kind == "pick" then
    answer = await_callback(function(resolve)
      pickers.select_option(question.text, question.options, resolve)
    end)
  else
    local dialog_spec = create_choice_dialog("The agent asks", question.text, question.options)
    dialog_spec.session = question.session
    dialog_spec.call_id = question.id
    table.insert(
      dialog_spec.actions,
      { key = "i", label = "type an answer", run = create_input_action({ prompt = "Answer: " }, tostring) }
    )
    table.insert(dialog_spec.actions, { key = "n", label = "skip", answer = false })
    answer = await_dialog(dialog_spec)
    answer = type(answer) == "number" and question.options[answer].value or answer
  end
  return { answer = answer or vim.NIL }
end

---Handles `window/showMessageRequest` with a dialog, because Neovim's default handler blocks on a list prompt.
---@param params lsp.ShowMessageRequestParams
function M.show_message_request(params)
  local actions = params.actions or {}
  local options = vim.tbl_map(function(action)
    return { value = action.title }
  end, actions)
  return #actions > 0 and actions[await_dialog(create_choice_dialog("agent-ls", params.message, options))] or vim.NIL
end

return M
