-- Reviews hunks in the user's buffers. The server owns the hunks; this module displays them and sends keep and revert
-- commands.
local api = vim.api
local buffers = require("agent-ls.buffers")
local config = require("agent-ls.config")
local extmarks = require("agent-ls.review.extmarks")
local notify = require("agent-ls.ui.notify")
local server = require("agent-ls.server")
local state = require("agent-ls.state")

local M = {
  ---@type integer? The buffer in the side-by-side diff. It gets no extmarks, which would misalign the two sides.
  diff_buffer = nil,
}

local hint_namespace = api.nvim_create_namespace("agent-ls.review.hint")

---@type table<integer, agent_ls.Hunk[]> The hunks of loaded buffers, from top to bottom.
local hunks_by_buffer = {}
---@type table<integer, table<string, string>> By buffer, the key that is mapped to each subcommand.
local keys_by_buffer = {}

---Maps each of `config.review_keys` in `buffer`, unless it is already mapped. The defaults are Vim's diff keys, and
---keep their built-in meaning in diff mode.
local function map_review_keys(buffer)
  keys_by_buffer[buffer] = {}
  for subcommand, key in pairs(config.review_keys) do
    local is_unmapped = key and api.nvim_buf_call(buffer, function()
      return vim.fn.maparg(key, "n") == ""
    end)
    if key and is_unmapped then
      keys_by_buffer[buffer][subcommand] = key
      vim.keymap.set("n", key, function()
        return vim.wo.diff and key or ("<Cmd>Agent %s<CR>"):format(subcommand)
      end, { buffer = buffer, expr = true, desc = "agent-ls: " .. subcommand })
    end
  end
end

---Removes the mappings that `map_review_keys` added to `buffer`, except those that were overridden since.
local function unmap_review_keys(buffer)
  for _, key in pairs(keys_by_buffer[buffer] or {}) do
    api.nvim_buf_call(buffer, function()
      if vim.startswith(vim.fn.maparg(key, "n", false, true).desc or "", "agent-ls") then
        vim.keymap.del("n", key, { buffer = buffer })
      end
    end)
  end
  keys_by_buffer[buffer] = nil
end

---Returns the hunks of `buffer` that overlap `first_row` to `last_row` (1-based, inclusive).
---@return agent_ls.Hunk[]
local function get_hunks_in_range(buffer, first_row, last_row)
  return vim.tbl_filter(function(hunk)
    local top, bottom = extmarks.get_hunk_rows(buffer, hunk)
    return top <= last_row and first_row <= bottom
  end, hunks_by_buffer[buffer] or {})
end

---Shows the review keys as virtual text on the cursor line, if it is in a hunk and the mode is Normal.
local function update_key_hint()
  local buffer = api.nvim_get_current_buf()
  local row = vim.fn.line(".")
  api.nvim_buf_clear_namespace(buffer, hint_namespace, 0, -1)
  local hunk = get_hunks_in_range(buffer, row, row)[1]
  if hunk and buffer ~= M.diff_buffer and api.nvim_get_mode().mode == "n" then
    local chunks = {}
    for _, name in ipairs({ "keep", "revert", "next" }) do
      local key = keys_by_buffer[buffer][name]
      vim.list_extend(chunks, { { key or ":Agent", "AgentLsKey" }, { (" %s  "):format(name), "AgentLsMuted" } })
    end
    local options = { virt_text = chunks, virt_text_pos = "eol_right_align", hl_mode = "combine" }
    api.nvim_buf_set_extmark(buffer, hint_namespace, row - 1, 0, options)
  end
end

---Returns whether hunk `a` sorts before `b`, by URI and then by line.
local function compare_hunks(a, b)
  if a.uri ~= b.uri then
    return a.uri < b.uri
  end
  return a.start < b.start
end

---Replaces all open hunks with `hunks`, and updates the extmarks and mappings. If `hunks` is nil, redraws the current
---ones.
---@param hunks? agent_ls.Hunk[]
function M.show_hunks(hunks)
  state.hunks = hunks or state.hunks
  table.sort(state.hunks, compare_hunks)
  local previous_hunks = hunks_by_buffer
  hunks_by_buffer = {}
  for _, hunk in ipairs(state.hunks) do
    local buffer = buffers.find_loaded_buffer(hunk.uri)
    if buffer then
      hunks_by_buffer[buffer] = hunks_by_buffer[buffer] or {}
      table.insert(hunks_by_buffer[buffer], hunk)
    end
  end
  for buffer in pairs(vim.tbl_extend("force", previous_hunks, hunks_by_buffer)) do
    if api.nvim_buf_is_loaded(buffer) then
      extmarks.set_hunks(buffer, buffer ~= M.diff_buffer and hunks_by_buffer[buffer] or {})
      api.nvim_buf_clear_namespace(buffer, hint_namespace, 0, -1)
    end
    if not hunks_by_buffer[buffer] then
      unmap_review_keys(buffer)
    elseif not keys_by_buffer[buffer] then
      map_review_keys(buffer)
    end
  end
  update_key_hint()
  state.notify_changed()
end

---Returns the current project's open hunks. `state.hunks` has those of all projects.
---@return agent_ls.Hunk[] hunks
function M.get_project_hunks()
  return vim.tbl_filter(function(hunk)
    return vim.uri_to_fname(hunk.root) == state.root
  end, state.hunks)
end

---Moves to the next hunk if `direction` is 1, or to the previous one if it is -1. Crosses files, and wraps around.
---@param direction 1|-1
function M.jump_to_hunk(direction)
  local windows = require("agent-ls.chat.windows")
  local hunks = vim.tbl_filter(function(hunk)
    return buffers.find_loaded_buffer(hunk.uri) ~= nil or vim.fn.filereadable(vim.uri_to_fname(hunk.uri)) == 1
  end, state.hunks)
  if not hunks[1] then
    return notify(state.hunks[1] and "Only deleted files are left: see :Agent diff." or "Nothing is left to review.")
  end
  local buffer = api.nvim_get_current_buf()
  local row = vim.fn.line(".")
  local index = direction == 1 and 1 or #hunks
  for position = index, #hunks + 1 - index, direction do
    if buffers.find_loaded_buffer(hunks[position].uri) == buffer then
      if (extmarks.get_hunk_rows(buffer, hunks[position]) - row) * direction > 0 then
        index = position
        break
      end
      index = (position + direction - 1) % #hunks + 1
    end
  end
  local hunk = hunks[index]
  windows.open_file(vim.uri_to_fname(hunk.uri), (extmarks.get_hunk_rows(buffers.find_loaded_buffer(hunk.uri), hunk)))
end

---Tells the server to keep or revert `hunks`. Shows a message if `hunks` is empty.
---@param decision "keep"|"revert"
---@param hunks agent_ls.Hunk[]
local function send_decision(decision, hunks)
  if not hunks[1] then
    local advice = ("No open hunk here. Try :Agent %s all."):format(decision)
    return notify(M.get_project_hunks()[1] and advice or "Nothing is left to review.")
  end
  local ids = vim.tbl_map(function(hunk)
    return hunk.id
  end, hunks)
  server.execute_command(decision, { uri = hunks[1].uri, hunks = ids })
end

---Keeps or reverts the hunks in `scope`: a line range of the current buffer, the current file, or the whole project.
---@param decision "keep"|"revert"
---@param scope "file"|"all"|agent_ls.LineRange
function M.resolve_hunks(decision, scope)
  local buffer = api.nvim_get_current_buf()
  if type(scope) == "table" then
    return send_decision(decision, get_hunks_in_range(buffer, scope[1], scope[2]))
  end
  server.request("hunks", nil, function(hunks) -- Refresh first: one stale hunk id would fail the whole command.
    M.show_hunks(hunks)
    send_decision(decision, scope == "all" and M.get_project_hunks() or hunks_by_buffer[buffer] or {})
  end)
end

local group = api.nvim_create_augroup("agent-ls.review", {})
api.nvim_create_autocmd({ "CursorMoved", "ModeChanged" }, {
  group = group,
  callback = function(event)
    if hunks_by_buffer[event.buf] then
      update_key_hint()
    end
  end,
})
api.nvim_create_autocmd("BufReadPost", {
  group = group,
  callback = function()
    if state.hunks[1] then
      vim.schedule(M.show_hunks)
    end
  end,
})
api.nvim_create_autocmd({ "BufDelete", "BufWipeout" }, { -- These events delete the buffer's mappings.
  group = group,
  callback = function(event)
    unmap_review_keys(event.buf)
    hunks_by_buffer[event.buf] = nil
  end,
})

return M
