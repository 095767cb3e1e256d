-- Handlers for the server's requests, notifications and code actions. Each module is loaded on first use.
local state = require("agent-ls.state")

local M = {}

---Returns a function that loads `module_name` and calls its `function_name`.
local function create_lazy_function(module_name, function_name)
  return function(...)
    return require("agent-ls." .. module_name)[function_name](...)
  end
end

local is_current_root = create_lazy_function("project", "is_current_root")
local LOG_LEVELS = { vim.log.levels.ERROR, vim.log.levels.WARN }
local FILE_CHANGING_EVENTS = { files_changed = true, review_changed = true, tool_finished = true, turn_ended = true }

---Handles `agentLs/event`: updates buffers, dialogs and the chat, then fires `User AgentLsEvent`.
local function handle_event(event)
  if FILE_CHANGING_EVENTS[event.type] then
    require("agent-ls.buffers").reload_changed_buffers()
  end
  if event.type == "tool_finished" or event.type == "turn_ended" and not event.parent then
    require("agent-ls.ui.dialog").cancel_dialogs(event.session, event.id)
  end
  if event.type == "turn_ended" and not event.parent then
    require("agent-ls.diagnostics").unload_hidden_buffers()
  end
  if is_current_root(event.root) then
    require("agent-ls.chat.event_handler").handle_event(event)
  end
  vim.api.nvim_exec_autocmds("User", { pattern = "AgentLsEvent", data = event, modeline = false })
end

---Handlers by LSP method.
---@type table<string, fun(params: any, client: vim.lsp.Client): any>
M.methods = {
  ["agentLs/event"] = handle_event,
  ["agentLs/status"] = create_lazy_function("project", "set_status"),
  ["agentLs/hunks"] = function(params)
    if params.hunks[1] or state.hunks[1] then
      require("agent-ls.review").show_hunks(params.hunks)
    end
  end,
  ["agentLs/approve"] = create_lazy_function("input_requests", "request_approval"),
  ["agentLs/question"] = create_lazy_function("input_requests", "ask_question"),
  ["agentLs/save"] = create_lazy_function("buffers", "save_buffer"),
  ["agentLs/diagnostics"] = create_lazy_function("diagnostics", "collect_diagnostics"),
  ["workspace/applyEdit"] = create_lazy_function("buffers", "apply_workspace_edit"),
  ["window/showMessageRequest"] = create_lazy_function("input_requests", "show_message_request"),
  ["window/showMessage"] = function(params)
    require("agent-ls.buffers").reload_changed_buffers() -- An undo or revert ends with a message.
    require("agent-ls.ui.notify")(params.message, LOG_LEVELS[params.type])
  end,
}

---Code action commands that run in the plugin instead of the server, so that the chat and dialogs stay in sync.
---@type table<string, fun(command: { arguments: table[] })>
M.commands = {
  ["agent-ls.ask"] = function(command)
    require("agent-ls.commands").send_prompt(command.arguments[1])
  end,
}

for name, get_answer in pairs({
  approve = function(argument)
    return { choice = argument.choice or "once" }
  end,
  deny = function()
    return { choice = "deny" }
  end,
  answer = function(argument)
    return argument.answer
  end,
}) do
  M.commands["agent-ls." .. name] = function(command)
    require("agent-ls.ui.dialog").answer_call(command.arguments[1].id, get_answer(command.arguments[1]))
  end
end

---Clears the hunks, dialogs, status and running turn after the server exits.
function M.handle_disconnect()
  if state.hunks[1] then
    require("agent-ls.review").show_hunks({})
  end
  if state.root then
    require("agent-ls.ui.dialog").cancel_dialogs()
    require("agent-ls.project").handle_disconnect()
    require("agent-ls.chat.event_handler").handle_disconnect()
  end
end

return M
