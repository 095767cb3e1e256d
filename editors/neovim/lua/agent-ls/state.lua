-- The state received from the server, and change notifications for it.

---@class agent_ls.Status
---@field session string
---@field title? string
---@field model? string
---@field posture string
---@field thinking? string
---@field context_tokens integer
---@field context_window? integer
---@field cost? number
---@field busy boolean
---@field todos { content: string, status: "pending"|"in_progress"|"completed" }[]
---@field root string

---@class agent_ls.Hunk
---@field id string
---@field turn integer
---@field root string
---@field uri string
---@field path string
---@field start integer The first line, 0-based.
---@field end integer The end line, exclusive.
---@field old string
---@field new string
---@field whole_file boolean

---@class agent_ls.Option
---@field value string
---@field detail string
---@field group string
---@field current boolean

local M = {
  ---@type string? The current project's root directory. Nil until the agent is used.
  root = nil,
  ---@type agent_ls.Status?
  status = nil,
  ---@type agent_ls.Hunk[]
  hunks = {},
  ---Whether a dialog is waiting for an answer.
  dialog_pending = false,
}

---Fires `User AgentLsStatus`, and redraws the status lines.
function M.notify_changed()
  vim.api.nvim_exec_autocmds("User", { pattern = "AgentLsStatus", modeline = false })
  vim.cmd.redrawstatus({ bang = true })
end

---Calls `callback`, without arguments, after each `notify_changed`.
---@param callback fun()
function M.add_listener(callback)
  vim.api.nvim_create_autocmd("User", {
    pattern = "AgentLsStatus",
    callback = function()
      callback()
    end,
  })
end

return M
