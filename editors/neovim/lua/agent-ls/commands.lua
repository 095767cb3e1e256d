-- Parses, runs and completes `:Agent`.
-- The text is a subcommand only if all of it matches one, so `:Agent keep it simple` is a prompt.
local api = vim.api
local project = require("agent-ls.project")
local server = require("agent-ls.server")

local M = {}

local COMPLETION_TIMEOUT_MS = 3000

---@alias agent_ls.LineRange [integer, integer] The first and last line, 1-based and inclusive.

---@class agent_ls.Invocation
---@field argument? string
---@field line_range? agent_ls.LineRange
---@field bang? boolean

---@class agent_ls.Subcommand
---@field run fun(invocation: agent_ls.Invocation)
---@field allowed_arguments? string[] Literal arguments that the subcommand accepts.
---@field argument_pattern? string A Lua pattern for other arguments that it accepts.
---@field needs_hunks? boolean Load the open hunks before running it.

---Loads the chat module on first use.
local function load_chat()
  return require("agent-ls.chat")
end

---Returns an item for a request's `context`, and its label. The item covers `line_range` of the current buffer, or the
---whole buffer if `line_range` is nil.
---@param line_range? agent_ls.LineRange
---@return table context
---@return string label
local function build_context_item(line_range)
  local name = api.nvim_buf_get_name(0)
  local label = (name ~= "" and vim.fn.fnamemodify(name, ":.") or "[No Name]")
    .. (line_range and (":%d-%d"):format(line_range[1], line_range[2]) or "")
  if server.is_file_buffer(0) then
    local range = line_range
      and { start = { line = line_range[1] - 1, character = 0 }, ["end"] = { line = line_range[2], character = 0 } }
    return { uri = vim.uri_from_bufnr(0), range = range }, label
  end
  local rows =
    api.nvim_buf_get_lines(0, line_range and line_range[1] - 1 or 0, line_range and line_range[2] or -1, true)
  return { label = label, text = table.concat(rows, "\n") }, label
end

---Returns the current buffer's errors and warnings on the lines of `range`, or nil if there are none. Neovim itself
---sends a server only that server's own diagnostics.
---@param range lsp.Range
---@return lsp.Diagnostic[]?
local function get_diagnostics_in_range(range)
  local last_line = math.max(range.start.line, range["end"].line - (range["end"].character == 0 and 1 or 0))
  local diagnostics = vim.tbl_filter(function(diagnostic)
    return diagnostic.lnum <= last_line and diagnostic.end_lnum >= range.start.line
  end, vim.diagnostic.get(0, { severity = { min = vim.diagnostic.severity.WARN } }))
  return diagnostics[1] and vim.lsp.diagnostic.from(diagnostics) or nil
end

---Sends `request`, the argument of `agent-ls.ask`, with `line_range` of the current buffer and its diagnostics.
---@param request table
---@param line_range? agent_ls.LineRange
function M.send_prompt(request, line_range)
  if not project.activate_project() then
    return
  end
  local context = line_range and build_context_item(line_range)
  if context and context.uri then
    request.uri = context.uri
    request.range = context.range
  elseif context then
    request.context = { context }
  end
  request.diagnostics = request.range and get_diagnostics_in_range(request.range)
  load_chat().send_message(request)
end

---Attaches the current buffer, or `invocation.line_range` of it, to the next message.
local function attach_current_buffer(invocation)
  local context, label = build_context_item(invocation.line_range)
  require("agent-ls.chat.input").add_attachment(label, context)
end

---Focuses the pending dialog. Returns false if there is none.
local function focus_dialog()
  return require("agent-ls.ui.dialog").focus_pending()
end

---Returns the turn in `invocation.argument` or, without an argument, the latest turn with open hunks. Returns nil,
---meaning the whole session, for the argument `all` or if no hunk is open.
---@return integer? turn
local function get_diff_turn(invocation)
  if invocation.argument then
    return tonumber(invocation.argument)
  end
  return vim.iter(require("agent-ls.review").get_project_hunks()):fold(nil, function(latest, hunk)
    return math.max(latest or 0, hunk.turn)
  end)
end

---@type table<string, agent_ls.Subcommand>
local SUBCOMMANDS = {
  chat = {
    run = function(invocation)
      if invocation.line_range then
        attach_current_buffer(invocation)
      end
      load_chat().focus()
    end,
  },
  toggle = {
    run = function()
      load_chat().toggle()
    end,
  },
  add = {
    run = function(invocation)
      attach_current_buffer(invocation)
      load_chat().open()
    end,
  },
  answer = {
    run = function()
      if not focus_dialog() then
        require("agent-ls.ui.notify")("No approval or question is pending.")
      end
    end,
  },
  cancel = {
    run = function()
      server.execute_command("cancel")
    end,
  },
  restore = {
    argument_pattern = "^%d+$",
    run = function(invocation)
      require("agent-ls.pickers").restore_turn(tonumber(invocation.argument), invocation.bang)
    end,
  },
  diff = {
    needs_hunks = true,
    allowed_arguments = { "all" },
    argument_pattern = "^%d+$",
    run = function(invocation)
      require("agent-ls.review.changes").open_diff_tab(get_diff_turn(invocation))
    end,
  },
  changes = {
    needs_hunks = true,
    argument_pattern = "^%d+$",
    run = function(invocation)
      require("agent-ls.review.changes").show_changed_files(tonumber(invocation.argument))
    end,
  },
  sessions = {
    argument_pattern = "^%x%x%x%x+$",
    run = function(invocation)
      require("agent-ls.pickers").resume_session(invocation.argument)
    end,
  },
  resume = {
    run = function()
      server.request("resume", nil, load_chat().open)
    end,
  },
  new = {
    run = function()
      load_chat().send_message({ prompt = "/new" })
    end,
  },
  connect = {
    argument_pattern = "^[%w_-]+$",
    run = function(invocation)
      load_chat().send_message({ prompt = vim.trim("/connect " .. (invocation.argument or "")) })
    end,
  },
  trust = {
    run = function()
      server.execute_command("trust", {})
    end,
  },
  restart = {
    run = function()
      server.stop_client(project.activate_project)
    end,
  },
}

for _, name in ipairs({ "undo", "redo" }) do
  SUBCOMMANDS[name] = {
    run = function(invocation)
      server.execute_command(name, { force = invocation.bang })
    end,
  }
end

for name, direction in pairs({ next = 1, prev = -1 }) do
  SUBCOMMANDS[name] = {
    needs_hunks = true,
    run = function()
      require("agent-ls.review").jump_to_hunk(direction)
    end,
  }
end

for _, decision in ipairs({ "keep", "revert" }) do
  SUBCOMMANDS[decision] = {
    needs_hunks = true,
    allowed_arguments = { "file", "all" },
    run = function(invocation)
      require("agent-ls.review").resolve_hunks(
        decision,
        invocation.argument or invocation.line_range or { vim.fn.line("."), vim.fn.line(".") }
      )
    end,
  }
end

for setting, argument_spec in pairs({
  model = { argument_pattern = "^[%w_-]+/%S+$" },
  posture = { allowed_arguments = { "plan", "ask", "auto", "full" } },
  thinking = { allowed_arguments = { "off", "low", "medium", "high", "max" } },
}) do
  SUBCOMMANDS[setting] = vim.tbl_extend("error", argument_spec, {
    run = function(invocation)
      require("agent-ls.pickers").change_setting(setting, invocation.argument)
    end,
  })
end

for _, action in ipairs({ "fix", "explain", "refactor", "tests", "document" }) do
  SUBCOMMANDS[action] = {
    run = function(invocation)
      if invocation.line_range then
        M.send_prompt({ action = action }, invocation.line_range)
      elseif server.is_file_buffer(0) then -- The server expands an empty range to the enclosing function.
        local cursor = { line = vim.fn.line(".") - 1, character = 0 }
        M.send_prompt({ action = action, uri = vim.uri_from_bufnr(0), range = { start = cursor, ["end"] = cursor } })
      else
        require("agent-ls.ui.notify")((":Agent %s needs a file buffer or a range of lines."):format(action))
      end
    end,
  }
end

---Returns the subcommand that all of `text` matches, and its argument. Returns nil if `text` is a prompt.
---@param text string
---@return agent_ls.Subcommand?
---@return string? argument
local function parse_subcommand(text)
  local name, argument = text:match("^(%S+)%s*(%S*)$")
  local command = SUBCOMMANDS[name]
  if not command or argument == "" then
    return command
  elseif
    vim.list_contains(command.allowed_arguments or {}, argument)
    or command.argument_pattern and argument:find(command.argument_pattern)
  then
    return command, argument
  end
end

---Runs `:Agent`. `options` is the table that Neovim passes to a user command.
---@param options { args: string, range: integer, line1?: integer, line2?: integer, bang?: boolean }
function M.run_command(options)
  local text = vim.trim(options.args)
  local line_range = options.range > 0 and { options.line1, options.line2 } or nil
  if text == "" and not line_range and focus_dialog() then
    return
  end
  local command, argument = parse_subcommand(text == "" and "chat" or text)
  if not command then
    M.send_prompt({ prompt = text }, line_range)
  elseif project.activate_project() then
    local function run_subcommand()
      command.run({ argument = argument, line_range = line_range, bang = options.bang })
    end
    if command.needs_hunks then
      project.ensure_hunks_loaded(run_subcommand)
    else
      run_subcommand()
    end
  end
end

---Returns the server's values for `setting`, or an empty list after `COMPLETION_TIMEOUT_MS`. Blocks the editor.
---@return string[]
local function fetch_choices(setting)
  local values
  if project.activate_project() then
    server.request("choices", { setting = setting }, function(options)
      values = vim.tbl_map(function(option)
        return option.value
      end, options)
    end)
    vim.wait(COMPLETION_TIMEOUT_MS, function()
      return values ~= nil
    end, 10)
  end
  return values or {}
end

---The subcommands whose arguments the server lists, and the setting to request for each.
local SETTING_BY_SUBCOMMAND = { model = "model", connect = "provider" }

---Returns the completions for `command_line`, the `:Agent` command line up to the cursor.
---@param command_line string
---@return string[]
function M.complete_command(command_line)
  local words = vim.split(command_line:match("Age?n?t?!?%s+(.*)$") or "", "%s+")
  local candidates = {}
  if #words == 1 then
    candidates = vim.fn.sort(vim.tbl_keys(SUBCOMMANDS))
  elseif #words == 2 and SUBCOMMANDS[words[1]] then
    candidates = SUBCOMMANDS[words[1]].allowed_arguments
      or SETTING_BY_SUBCOMMAND[words[1]] and fetch_choices(SETTING_BY_SUBCOMMAND[words[1]])
      or {}
  end
  return vim.tbl_filter(function(candidate)
    return vim.startswith(candidate, words[#words])
  end, candidates)
end

return M
