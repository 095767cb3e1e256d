-- Implements `:checkhealth agent-ls`.
local config = require("agent-ls.config")
local server = require("agent-ls.server")

local M = {}

local TIMEOUT_MS = 20000

---Reports whether the executable in `config.cmd` exists and runs with `--version`, and returns true if so.
---@return boolean usable
local function check_executable()
  local executable = vim.fn.exepath(config.cmd[1])
  if executable == "" then
    vim.health.error(("`%s` was not found."):format(config.cmd[1]), "Install it with: " .. server.get_install_command())
    return false
  end
  local command = vim.tbl_map(function(word)
    return word == "--stdio" and "--version" or word
  end, config.cmd)
  local started, process = pcall(vim.system, command, { text = true })
  local result = started and process:wait(TIMEOUT_MS) or { stderr = tostring(process) }
  if result.code == 0 then
    vim.health.ok(("%s (%s)"):format(vim.trim(result.stdout), executable))
  else
    local advice = "Reinstall it with: " .. server.get_install_command()
    vim.health.error(("%s failed to run: %s"):format(executable, vim.trim(result.stderr)), advice)
  end
  return result.code == 0
end

---Requests the server's status, and reports the project, posture and model, or the error.
local function check_connection()
  local status, error_message
  require("agent-ls.project").activate_project()
  server.request("status", nil, function(result)
    status = result
  end, function(message)
    error_message = message
  end)
  vim.wait(TIMEOUT_MS, function()
    return status or error_message or not server.get_client()
  end)
  if not status then
    return vim.health.error(
      error_message or "The server exited or timed out.",
      "See the log: " .. vim.lsp.log.get_filename()
    )
  end
  vim.health.ok(("Project: %s, posture %s"):format(vim.uri_to_fname(status.root), status.posture))
  if status.model then
    vim.health.ok("Model: " .. status.model)
  else
    vim.health.warn("No model is selected.", "Run :Agent connect")
  end
end

---Lists the other language servers, and warns if a second agent-ls client is running.
local function check_other_clients()
  local names = {}
  local plugin_client = server.get_client()
  for _, client in ipairs(vim.lsp.get_clients()) do
    if client.name ~= "agent-ls" then
      table.insert(names, client.name)
    elseif client ~= plugin_client then
      vim.health.warn("A second agent-ls is running.", 'Remove vim.lsp.enable("agent-ls"): the plugin starts its own.')
    end
  end
  vim.health.info(
    "Servers that supply diagnostics to the model: " .. (#names > 0 and table.concat(names, ", ") or "none")
  )
end

---The entry point that `:checkhealth` calls.
function M.check()
  vim.health.start("agent-ls")
  if vim.fn.executable("git") == 0 then
    vim.health.error("git was not found.", "Install it: the server needs it.")
  end
  if check_executable() then
    check_connection()
    check_other_clients()
    vim.health.info("`agent-ls doctor` in a terminal checks keys, the sandbox and MCP servers.")
  end
end

return M
