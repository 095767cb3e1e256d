-- Tracks the current project, which the chat, the status and the review refer to.
local config = require("agent-ls.config")
local server = require("agent-ls.server")
local state = require("agent-ls.state")

local M = {}

---@type string? The root whose status and history were requested from the running server.
local loaded_root
local hunks_loaded = false
---@type table<string, { session?: string, posture: string }> By root, the state when the server last exited.
local interrupted_sessions = {}
---The settings that `interrupted_sessions` was recorded under. New settings override a recorded posture.
local previous_settings = config.settings

---Returns whether `root_uri`, from a server message, is the current project's root.
---@param root_uri string
---@return boolean
function M.is_current_root(root_uri)
  return vim.uri_to_fname(root_uri) == state.root
end

---Stores `status` and notifies listeners, unless it belongs to another project.
---@param status agent_ls.Status
function M.set_status(status)
  if M.is_current_root(status.root) then
    state.status = status
    state.notify_changed()
  end
end

local function ignore_error() end

---Calls `callback` once the open hunks are loaded. After the first load, it does so synchronously.
---@param callback fun()
function M.ensure_hunks_loaded(callback)
  if hunks_loaded then
    return callback()
  end
  server.request("hunks", nil, function(hunks)
    hunks_loaded = true
    require("agent-ls.review").show_hunks(hunks)
    callback()
  end)
end

---Makes the current buffer's project the current one, and restores its session and posture after a server exit. Returns
---false, after showing an error, if the server cannot be started.
---@return boolean ok
function M.activate_project()
  if not server.ensure_running() then
    return false
  end
  local root = server.get_project_root(vim.api.nvim_get_current_buf())
  if root ~= loaded_root then
    loaded_root = root
    state.root = root
    state.status = nil
    local interrupted = interrupted_sessions[root]
    if interrupted and interrupted.session then
      server.request("resume", { session = interrupted.session })
    end
    if interrupted and previous_settings == config.settings then -- A crash must not reset the `plan` posture.
      server.request("choose", { posture = interrupted.posture }, nil, ignore_error)
    end
    interrupted_sessions[root] = nil
    previous_settings = config.settings
    -- An error here, such as an invalid config file, also fails the user's request, which reports it.
    server.request("status", nil, M.set_status, ignore_error)
    require("agent-ls.chat.event_handler").reload_history()
  end
  return true
end

---Records the session and posture for `activate_project` to restore, and clears the status.
function M.handle_disconnect()
  if loaded_root and state.status then
    local session = require("agent-ls.chat.transcript").has_turns() and state.status.session or nil
    interrupted_sessions[loaded_root] = { session = session, posture = state.status.posture }
  end
  loaded_root = nil
  hunks_loaded = false
  state.status = nil
  state.notify_changed()
end

return M
