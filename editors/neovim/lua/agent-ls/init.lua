-- The plugin's public Lua API.
local M = {}

---Returns a validator that accepts a table if each key is in `field_types`, and each value has that type or is false.
---@param field_types table<string, string>
local function create_table_validator(field_types)
  return function(value)
    return type(value) == "table"
      and vim.iter(pairs(value)):all(function(key, item)
        return field_types[key] and (item == false or type(item) == field_types[key])
      end)
  end
end

---By option name, a description of the valid values and a validator.
---@type table<string, { expected: string, is_valid: fun(value: any): boolean }>
local OPTIONS = {
  cmd = {
    expected = 'a list such as { "agent-ls", "--stdio" }',
    is_valid = function(value)
      return vim.islist(value) and type(value[1]) == "string"
    end,
  },
  settings = {
    expected = 'a table such as { posture = "auto" }',
    is_valid = function(value)
      return type(value) == "table" and value[1] == nil
    end,
  },
  autostart = {
    expected = "true or false",
    is_valid = function(value)
      return type(value) == "boolean"
    end,
  },
  position = {
    expected = '"auto", "right", "left" or "bottom"',
    is_valid = function(value)
      return vim.list_contains({ "auto", "right", "left", "bottom" }, value)
    end,
  },
  size = {
    expected = "a number above 0",
    is_valid = function(value)
      return type(value) == "number" and value > 0
    end,
  },
  review_keys = {
    expected = "a table that maps next, prev, keep or revert to a key or to false",
    is_valid = create_table_validator({ next = "string", prev = "string", keep = "string", revert = "string" }),
  },
}

---Applies `options`, and restarts a running server if `cmd` or `settings` changed. Calling it is optional. Raises an
---error, and changes nothing, if an option is unknown or invalid.
---@param options? agent_ls.Config
function M.setup(options)
  local config = require("agent-ls.config")
  options = options or {}
  for name, value in pairs(options) do
    if not OPTIONS[name] then
      error(("agent-ls has no option `%s`. Keys such as `model` go inside `settings`."):format(name), 0)
    elseif not OPTIONS[name].is_valid(value) then
      local actual = vim.inspect(value, { newline = " ", indent = "" })
      error(("agent-ls: `%s` must be %s, got %s."):format(name, OPTIONS[name].expected, actual), 0)
    end
  end
  local previous_launch_options = { config.cmd, config.settings }
  for name, value in pairs(options) do
    config[name] = name == "review_keys" and vim.tbl_extend("force", config.review_keys, value --[[@as table]]) or value
  end
  local server = package.loaded["agent-ls.server"]
  if server and not vim.deep_equal(previous_launch_options, { config.cmd, config.settings }) then
    -- Without a restart, a new `posture = "plan"` would be silently ignored.
    server.stop_client(server.start_if_installed)
  end
end

---Sends `prompt` about the current file, like `:Agent`, but never parses it as a subcommand. `lines` is the first and
---last line to attach.
---@param prompt string
---@param lines? [integer, integer]
function M.ask(prompt, lines)
  require("agent-ls.commands").send_prompt({ prompt = prompt }, lines)
end

---Returns the activity, model, posture, context size, cost and open hunk count, or "" until the agent is used.
---@return string
function M.statusline()
  return package.loaded["agent-ls.state"] and require("agent-ls.status").format_statusline() or ""
end

return M
