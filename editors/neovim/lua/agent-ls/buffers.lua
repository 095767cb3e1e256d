-- Applies the server's edit and save requests to buffers, and reloads buffers whose files changed on disk.
local api = vim.api
local server = require("agent-ls.server")

local M = {}

---@type table<integer, string|false> By buffer, the file's signature at Neovim's last read or write.
local file_signatures = {}
---@type table<integer, table> By buffer, a token for a reload that the server has not acknowledged yet.
local pending_reloads = {}

---Returns the modification time and size of `buffer`'s file as one string, or false if the file does not exist.
---@param buffer integer
---@return string|false
local function get_file_signature(buffer)
  local stat = vim.uv.fs_stat(api.nvim_buf_get_name(buffer))
  return stat and table.concat({ stat.mtime.sec, stat.mtime.nsec, stat.size }, " ") or false
end

---Returns the loaded buffer for `uri`, or nil. Unlike `vim.uri_to_bufnr`, this never creates a buffer.
---@param uri string
---@return integer?
function M.find_loaded_buffer(uri)
  local name = vim.uri_to_fname(uri)
  return vim.fn.bufloaded(name) == 1 and vim.fn.bufadd(name) or nil
end

---Rejects edits to the reloaded `buffer` until the server answers a new request. A reload changes the text but not its
---version. The server answers in order, so edits that follow the response are based on the new text.
local function block_edits_until_synced(buffer)
  if require("agent-ls.state").root and server.get_client() then
    local token = {}
    pending_reloads[buffer] = token
    local function unblock_edits()
      if pending_reloads[buffer] == token then
        pending_reloads[buffer] = nil
      end
    end
    vim.schedule(function()
      server.request("status", nil, unblock_edits, unblock_edits)
    end)
  end
end

local group = api.nvim_create_augroup("agent-ls.buffers", {})

---Records the file signature of `buffer`, and updates it on each read, write or rename. Calling it again has no effect.
---@param buffer integer
function M.track_buffer(buffer)
  if file_signatures[buffer] ~= nil then
    return
  end
  file_signatures[buffer] = get_file_signature(buffer)
  api.nvim_create_autocmd({ "BufReadPost", "BufWritePost", "BufFilePost", "BufWipeout" }, {
    group = group,
    buffer = buffer,
    callback = function(event)
      if event.event == "BufWipeout" then
        file_signatures[buffer] = nil
        return
      end
      file_signatures[buffer] = get_file_signature(buffer)
      if event.event == "BufReadPost" then
        block_edits_until_synced(buffer)
      end
    end,
  })
end

---Closes the current undo block of `buffer`, so that the next change is undone separately.
local function close_undo_block(buffer)
  api.nvim_buf_call(buffer, function()
    vim.cmd("noautocmd let &l:undolevels = &l:undolevels")
  end)
end

---Returns whether `version` is the current version of `buffer`. Neovim's own check is not enough: it skips version 0
---and every file but the first, and reports success for edits that it drops.
local function is_current_version(buffer, version)
  -- The server sends version 0 as 1. That is unambiguous, because a buffer's first change takes its version past 1.
  return buffer and not pending_reloads[buffer] and version == math.max(vim.lsp.util.buf_versions[buffer], 1)
end

---Handles `workspace/applyEdit`. Applies the whole edit, as one undo block per buffer. Applies nothing if any buffer is
---unloaded, not modifiable, or at another version.
---@param params lsp.ApplyWorkspaceEditParams
---@param client vim.lsp.Client
---@return lsp.ApplyWorkspaceEditResult
function M.apply_workspace_edit(params, client)
  local edits_by_buffer = {} ---@type table<integer, lsp.TextEdit[]>
  for _, change in ipairs(params.edit.documentChanges or {}) do
    local buffer = change.textDocument and M.find_loaded_buffer(change.textDocument.uri)
    if not (buffer and is_current_version(buffer, change.textDocument.version)) then
      server.flush_changes(client)
      return { applied = false, failureReason = "The buffer has changed." }
    elseif not vim.bo[buffer].modifiable then
      return { applied = false, failureReason = "The buffer is not modifiable." }
    end
    edits_by_buffer[buffer] = change.edits
  end
  for buffer, text_edits in pairs(edits_by_buffer) do
    close_undo_block(buffer)
    vim.lsp.util.apply_text_edits(text_edits, buffer, client.offset_encoding)
    close_undo_block(buffer)
  end
  server.flush_changes(client)
  return { applied = next(edits_by_buffer) ~= nil }
end

---Handles `agentLs/save`. Writes the buffer of `params.uri` without autocommands, so that no formatter runs, and sends
---`didSave` to the other clients. If the buffer stays unsaved, the server writes its text to disk temporarily.
---@param params { uri: string }
---@param client vim.lsp.Client
function M.save_buffer(params, client)
  local buffer = M.find_loaded_buffer(params.uri)
  -- If the file changed on disk, :update would prompt and consume the user's next key.
  if
    buffer
    and vim.bo[buffer].modified
    and not vim.bo[buffer].readonly
    and file_signatures[buffer] == get_file_signature(buffer)
  then
    api.nvim_buf_call(buffer, function()
      vim.cmd("silent! noautocmd lockmarks update")
    end)
    file_signatures[buffer] = get_file_signature(buffer)
    for _, other_client in ipairs(vim.lsp.get_clients({ bufnr = buffer, method = "textDocument/didSave" })) do
      if other_client ~= client and not vim.bo[buffer].modified then
        other_client:notify("textDocument/didSave", { textDocument = { uri = params.uri } })
      end
    end
  end
  return vim.NIL
end

---Reloads `buffer` if its file changed on disk and it has no unsaved changes, regardless of 'autoread'.
---@param buffer integer
function M.reload_if_changed(buffer)
  if not server.is_file_buffer(buffer) or vim.bo[buffer].modified then
    return
  end
  local signature = get_file_signature(buffer)
  if not signature or signature == file_signatures[buffer] then
    return
  elseif file_signatures[buffer] == false then -- :checktime would prompt for a newly created file.
    return api.nvim_buf_call(buffer, function()
      vim.cmd("silent! edit")
    end)
  end
  local autocmd_id =
    api.nvim_create_autocmd("FileChangedShell", { buffer = buffer, command = "let v:fcs_choice = 'edit'" })
  vim.cmd("silent! checktime " .. buffer)
  api.nvim_del_autocmd(autocmd_id)
end

---Calls `reload_if_changed` for every tracked buffer.
function M.reload_changed_buffers()
  vim.iter(vim.tbl_keys(file_signatures)):each(M.reload_if_changed)
end

return M
