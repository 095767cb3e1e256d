-- The chat's input buffer: its text, pending attachments, prompt history and key mappings.
local api = vim.api
local scratch = require("agent-ls.ui.scratch")
local windows = require("agent-ls.chat.windows")

local M = {}

local MAX_HISTORY_ENTRIES = 100
local namespace = api.nvim_create_namespace("agent-ls.input")

local buffer = -1
---@type { label: string, context: table }[]
local attachments = {}
---@type { index: integer, draft: string }? The history index shown, and the text typed before browsing.
local history_position

local function get_text()
  return table.concat(api.nvim_buf_get_lines(M.get_buffer(), 0, -1, true), "\n")
end

---Updates the placeholder, the attachment labels, and the options and height of the input window.
function M.refresh()
  api.nvim_buf_clear_namespace(M.get_buffer(), namespace, 0, -1)
  if get_text() == "" then
    local placeholder = { { "Ask, or say what to change", "AgentLsMuted" } }
    api.nvim_buf_set_extmark(M.get_buffer(), namespace, 0, 0, { virt_text = placeholder, virt_text_pos = "overlay" })
  end
  local window = windows.get_input_window()
  if window then
    local labels = vim.tbl_map(function(attachment)
      return " +" .. require("agent-ls.status").escape_statusline(attachment.label)
    end, attachments)
    local options = vim.wo[window][0]
    options.winbar = labels[1] and "%#AgentLsAccent#" .. table.concat(labels, " ") or ""
    options.winhighlight = "WinBar:Normal,WinBarNC:Normal"
    options.statuscolumn = "%#AgentLsAccent#%{v:lnum == 1 && v:virtnum == 0 ? '›' : ''}%= "
    options.statusline = " Enter sends · Ctrl-J new line%= %{winwidth(0) > 50 ? 'Shift-Tab posture ' : ''}"
    api.nvim_win_set_height(window, math.max(api.nvim_win_get_height(window), labels[1] and 2 or 1))
    windows.resize_input()
  end
end

---Replaces the input with `text`, and moves the cursor to its end.
local function set_text(text)
  local rows = vim.split(text, "\n", { plain = true })
  api.nvim_buf_set_lines(M.get_buffer(), 0, -1, true, rows)
  local window = windows.get_input_window()
  if window then
    api.nvim_win_set_cursor(window, { #rows, #rows[#rows] })
  end
  M.refresh()
end

---Puts `message` back in the input, above any text that is already there.
---@param message string
function M.restore_message(message)
  set_text(get_text() == "" and message or message .. "\n" .. get_text())
end

---Attaches `context`, an item of a request's `context`, to the next message. Replaces any with the same `label`.
---@param label string
---@param context table
function M.add_attachment(label, context)
  attachments = vim.tbl_filter(function(attachment)
    return attachment.label ~= label
  end, attachments)
  table.insert(attachments, { label = label, context = context })
  M.refresh()
end

---Removes all attachments, and returns their context items.
---@return table[] context
function M.take_attachments()
  local removed = attachments
  attachments = {}
  M.refresh()
  return vim.tbl_map(function(attachment)
    return attachment.context
  end, removed)
end

---Moves `prompt` to the front of the history. The history is an upper-case global variable, so Neovim saves it in the
---ShaDa file according to the user's 'shada' option.
---@param prompt string
function M.add_to_history(prompt)
  local prompts = vim.tbl_filter(function(entry)
    return entry ~= prompt
  end, vim.g.AGENT_LS_PROMPTS or {})
  table.insert(prompts, 1, prompt)
  vim.g.AGENT_LS_PROMPTS = vim.list_slice(prompts, 1, MAX_HISTORY_ENTRIES)
  history_position = nil
end

---Shows the previous prompt if `direction` is 1, or the next if it is -1. With an empty input and queued messages, 1
---moves those messages back into the input instead.
---@param direction 1|-1
local function browse_history(direction)
  if direction == 1 and get_text() == "" and require("agent-ls.chat.transcript").queued_prompts[1] then
    return require("agent-ls.server").request("clearQueue", nil, function(result)
      M.restore_message(table.concat(result.prompts, "\n"))
    end)
  end
  local prompts = vim.g.AGENT_LS_PROMPTS or {}
  if not history_position or get_text() ~= prompts[history_position.index] then
    history_position = { index = 0, draft = get_text() }
  end
  local index = history_position.index + direction
  if index >= 0 and index <= #prompts then
    history_position.index = index
    set_text(prompts[index] or history_position.draft)
  end
end

---Sends the input's text and clears it. Does nothing if it is blank or the server cannot be started.
local function submit_input()
  local prompt = vim.trim(get_text())
  if prompt ~= "" and require("agent-ls.project").activate_project() then
    set_text("")
    require("agent-ls.chat").send_message({ prompt = prompt })
  end
end

---Maps `key` to run `action` when `condition()` is true, and to keep its default behaviour otherwise.
local function map_key_if(modes, key, description, condition, action)
  local plug_key = ("<Plug>(agent-ls-input-%s)"):format(key:gsub("%W", ""))
  scratch.map_keys(buffer, modes, plug_key, description, action)
  scratch.map_keys(buffer, modes, key, description, function()
    return condition() and plug_key or key
  end, { expr = true })
end

local function map_keys()
  local modes = { "n", "i" }
  local completion = require("agent-ls.chat.completion")
  scratch.map_keys(buffer, modes, "<C-s>", "Send", submit_input)
  scratch.map_keys(buffer, "n", "<CR>", "Send", submit_input)
  scratch.map_keys(buffer, "i", "<CR>", "Send", function()
    return completion.has_selected_item() and "<C-y>" or completion.get_dismiss_keys() .. "<Plug>(agent-ls-input-send)"
  end, { expr = true })
  scratch.map_keys(buffer, "i", "<Plug>(agent-ls-input-send)", "Send", submit_input)
  scratch.map_keys(buffer, "i", "<C-j> <S-CR> <M-CR>", "New line", "<C-j>")
  map_key_if(modes, "<Up>", "Earlier prompt", function()
    return vim.fn.pumvisible() == 0 and vim.fn.line(".") == 1
  end, function()
    browse_history(1)
  end)
  map_key_if(modes, "<Down>", "Later prompt", function()
    return vim.fn.pumvisible() == 0 and vim.fn.line(".") == vim.fn.line("$")
  end, function()
    browse_history(-1)
  end)
  map_key_if("i", "<BS>", "Drop the last attachment", function()
    return attachments[1] and get_text() == ""
  end, function()
    table.remove(attachments)
    M.refresh()
  end)
  completion.enable(buffer)
  require("agent-ls.chat.keymaps").map_shared_keys(buffer, modes)
end

---Returns the input buffer, creating it if it is not loaded.
---@return integer
function M.get_buffer()
  if not api.nvim_buf_is_loaded(buffer) then
    buffer = scratch.create_buffer("input")
    map_keys()
    api.nvim_create_autocmd(
      { "TextChanged", "TextChangedI", "TextChangedP" },
      { buffer = buffer, callback = M.refresh }
    )
    vim.bo[buffer].filetype = "agent-ls-input"
  end
  return buffer
end

return M
