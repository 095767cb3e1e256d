-- A queue of floating dialogs, each answered with one key. A dialog takes focus only if the user is waiting for it.
local api = vim.api
local buffer_renderer = require("agent-ls.ui.buffer_renderer")
local scratch = require("agent-ls.ui.scratch")
local state = require("agent-ls.state")
local styled_lines = require("agent-ls.ui.styled_lines")
local windows = require("agent-ls.chat.windows")

local M = {}

---@class agent_ls.DialogAction
---@field key string
---@field label? string The footer omits an action that has no label.
---@field hint? string Shown in the footer instead of `key`.
---@field answer? any
---@field run? fun(submit_answer: fun(value: any)) Computes the answer, as an alternative to `answer`.

---@class agent_ls.Dialog
---@field title string
---@field body agent_ls.Line[]
---@field actions agent_ls.DialogAction[]
---@field session? string
---@field call_id? string The id of the tool call that is waiting for the answer.
---@field on_answer? fun(answer: any)

local MIN_IDLE_MS = 700 -- The time without a key press before a dialog may take focus.
local MAX_KEY_INTERVAL_MS = 300 -- The maximum interval between two keys of one typed word.
local MIN_WIDTH_COLUMNS = 56

---@type agent_ls.Dialog[] The first one is displayed.
local queue = {}
local window = -1
---@type { window: integer, was_inserting: boolean }? The window and mode before the dialog took focus.
local previous_focus
local focus_timer = assert(vim.uv.new_timer())
local idle_since_ms = 0
local typed_since_request = false

vim.on_key(function(_, typed)
  if typed ~= "" then
    idle_since_ms = vim.uv.now()
    typed_since_request = true
  end
end, api.nvim_create_namespace("agent-ls.dialog"))

---Records that the user just sent a prompt or an answer. They count as waiting until their next key press.
function M.mark_user_waiting()
  typed_since_request = false
end

local function is_open()
  return api.nvim_win_is_valid(window)
end

local function has_focus()
  return window == api.nvim_get_current_win()
end

---Returns whether the dialog may take focus. In a file, `y`, `n` and `a` are ordinary commands, so being idle is not
---enough: the user must have pressed no key since their request, or be in the empty chat input.
local function is_user_waiting()
  local current_window = api.nvim_get_current_win()
  local mode = api.nvim_get_mode()
  if vim.uv.now() - idle_since_ms < MIN_IDLE_MS or mode.blocking or vim.fn.state("mo") ~= "" then
    return false
  elseif current_window == windows.get_input_window() then
    return (mode.mode == "n" or mode.mode == "i") and vim.fn.wordcount().words == 0
  end
  return mode.mode == "n" and not typed_since_request
end

---Returns the footer chunks: the keys of `dialog` if it has focus, otherwise how to focus it.
---@return agent_ls.Chunk[]
local function render_footer(dialog)
  if not has_focus() then
    return { { " :Agent ", "AgentLsKey" }, { "to answer ", "AgentLsMuted" } }
  end
  local chunks = {}
  for _, action in ipairs(dialog.actions) do
    if action.label then
      vim.list_extend(chunks, { { " " .. (action.hint or action.key), "AgentLsKey" }, { " " .. action.label .. " " } })
    end
  end
  return vim.tbl_map(function(chunk)
    return { chunk[1], chunk[2] or "Normal" }
  end, chunks)
end

---Sizes, positions and highlights the dialog window. It goes over the bottom of the chat, or else in the bottom right
---corner, and avoids the user's cursor line.
local function layout_window()
  local dialog = queue[1]
  local chat_window = windows.get_transcript_window()
  local screen_rows = vim.o.lines - vim.o.cmdheight - 1
  local outer_width =
    math.min(vim.o.columns, math.max(chat_window and api.nvim_win_get_width(chat_window) or 90, MIN_WIDTH_COLUMNS))
  local column = vim.o.columns - outer_width
  local bottom = screen_rows
  if chat_window then
    local position = api.nvim_win_get_position(chat_window)
    column = math.min(position[2], column)
    bottom = position[1] + api.nvim_win_get_height(chat_window)
  end
  api.nvim_win_set_width(window, math.max(outer_width - 2, 1))
  local content_height = api.nvim_win_text_height(window, { end_row = math.min(#dialog.body, screen_rows) - 1 }).all
  local height = math.max(1, math.min(content_height, (has_focus() and bottom or math.floor(screen_rows / 2)) - 3))
  local top = math.max(0, bottom - height - 2)
  local cursor = vim.fn.screenpos(0, vim.fn.line("."), vim.fn.col("."))
  if not has_focus() and cursor.row > top and cursor.row <= bottom and cursor.col > column then
    top = cursor.row > height + 2 and 0 or screen_rows - height - 2
  end
  local title_suffix = (content_height > height and (" %d lines, scroll for more "):format(#dialog.body) or "")
    .. (#queue > 1 and (" 1 of %d "):format(#queue) or "")
  local title = styled_lines.truncate_text(dialog.title, math.max(outer_width - #title_suffix - 4, 8))
  api.nvim_win_set_config(window, {
    relative = "editor",
    row = top,
    col = column,
    height = height,
    title = {
      { " " .. title .. " ", "AgentLsWarning" },
      title_suffix ~= "" and { title_suffix, "AgentLsMuted" } or nil,
    },
    footer = render_footer(dialog),
  })
  vim.wo[window][0].winhighlight = "NormalFloat:Normal,FloatBorder:"
    .. (has_focus() and "AgentLsWarning" or "AgentLsMuted")
  buffer_renderer.highlight_visible_rows(window, function(row)
    return dialog.body[row]
  end)
  windows.covered_rows = chat_window and top + height + 2 == bottom and height + 2 or 0
end

---Updates the layout and `state.dialog_pending`, and notifies listeners.
local function refresh_dialog()
  if is_open() then
    layout_window()
  else
    windows.covered_rows = 0
  end
  state.dialog_pending = #queue > 0
  state.notify_changed()
end

---If the dialog has focus, returns to the previous window and mode.
local function restore_focus()
  if previous_focus and has_focus() and api.nvim_win_is_valid(previous_focus.window) then
    api.nvim_set_current_win(previous_focus.window)
    if previous_focus.was_inserting then
      vim.cmd.startinsert()
    end
  end
  previous_focus = nil
end

local function close_window()
  focus_timer:stop()
  restore_focus()
  if is_open() then
    pcall(api.nvim_win_close, window, true) -- Fails while the command-line window is open.
  end
  window = -1
end

---Closes the window but leaves the dialog in the queue, so that `:Agent` can reopen it.
local function hide_dialog()
  close_window()
  refresh_dialog()
end

local open_window

---Removes `dialog` from the queue, opens the next one, and passes `answer` to its callback. Does nothing if `dialog` is
---not queued.
local function resolve_dialog(dialog, answer)
  local index = vim.iter(ipairs(queue)):find(function(_, other)
    return other == dialog
  end)
  if not index then
    return
  end
  if index == 1 then
    close_window()
  end
  table.remove(queue, index)
  if index == 1 and queue[1] then
    open_window()
  end
  refresh_dialog()
  dialog.on_answer(answer)
end

---Polls until the user is waiting, then focuses the dialog.
local function start_focus_timer()
  focus_timer:start(
    50,
    50,
    vim.schedule_wrap(function()
      if is_open() and not has_focus() and is_user_waiting() then
        M.focus_pending()
      end
    end)
  )
end

---Returns whether `key` starts a chat message instead of answering the dialog. A user in the chat input may type
---without noticing the dialog, and the "a" of "also" must not allow a rule. If `is_dialog_key` is true, this waits up
---to `MAX_KEY_INTERVAL_MS` for a different key to follow.
---@param key string
---@param is_dialog_key boolean
local function is_start_of_message(key, is_dialog_key)
  if not (previous_focus and previous_focus.was_inserting) then
    return false
  end
  local function peek_key()
    return vim.fn.getcharstr(1)
  end
  return not is_dialog_key
    or vim.wait(MAX_KEY_INTERVAL_MS, function()
      return peek_key() ~= ""
    end, 10) and peek_key() ~= key
end

---Maps the keys of `dialog` in `buffer`. Keys that start a message are forwarded to the chat input.
local function map_keys(buffer, dialog)
  local function submit_answer(value)
    M.mark_user_waiting()
    resolve_dialog(dialog, value)
  end
  local handlers_by_key = { q = hide_dialog }
  for _, action in ipairs(dialog.actions) do
    handlers_by_key[action.key] = function()
      if action.run then
        action.run(submit_answer)
      else
        submit_answer(action.answer)
      end
    end
  end
  for key in ("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@/"):gmatch(".") do
    scratch.map_keys(buffer, "n", key, "Answer", function()
      if is_start_of_message(key, handlers_by_key[key] ~= nil or key == "j" or key == "k") then
        api.nvim_set_current_win(assert(previous_focus).window)
        previous_focus = nil
        api.nvim_feedkeys("i" .. key, "in", false)
        start_focus_timer()
      elseif handlers_by_key[key] then
        handlers_by_key[key]()
      else
        api.nvim_feedkeys(key, "in", false)
      end
    end)
  end
  scratch.map_keys(buffer, "n", "<Esc>", "Answer later", hide_dialog)
  scratch.map_keys(buffer, "n", "<C-c>", "Stop the turn", "<Cmd>Agent cancel<CR>")
end

---Opens a window for the first queued dialog, without focusing it.
function open_window()
  local dialog = queue[1]
  local buffer = scratch.create_buffer()
  vim.bo[buffer].bufhidden = "wipe"
  buffer_renderer.write_lines(buffer, 0, -1, dialog.body)
  local window_config =
    { relative = "editor", row = 0, col = 0, width = 1, height = 1, border = "rounded", zindex = 45 }
  local ok, result = pcall(api.nvim_open_win, buffer, false, window_config)
  if not ok then -- Fails in the command-line window.
    return api.nvim_buf_delete(buffer, {})
  end
  window = result
  idle_since_ms = vim.uv.now()
  scratch.set_window_options(window, { winbar = "" })
  map_keys(buffer, dialog)
  vim.bo[buffer].filetype = "agent-ls-dialog"
  start_focus_timer()
end

---Focuses the first queued dialog, reopening it in the current tab page if necessary. Returns false if there is none.
---@return boolean has_dialog
function M.focus_pending()
  if not queue[1] then
    return false
  end
  if is_open() and api.nvim_win_get_tabpage(window) ~= api.nvim_get_current_tabpage() then
    close_window()
  end
  if not is_open() then
    open_window()
  end
  if is_open() and not has_focus() then
    focus_timer:stop()
    previous_focus = { window = api.nvim_get_current_win(), was_inserting = api.nvim_get_mode().mode == "i" }
    vim.cmd.stopinsert()
    api.nvim_set_current_win(window)
  end
  refresh_dialog()
  return true
end

---Queues `dialog`. `on_answer` receives the answer, or nil if the dialog is cancelled.
---@param dialog agent_ls.Dialog
---@param on_answer fun(answer: any)
function M.enqueue(dialog, on_answer)
  dialog.on_answer = on_answer
  table.insert(queue, dialog)
  if #queue == 1 then
    open_window()
  end
  refresh_dialog()
end

---Answers the dialog of the tool call `call_id`, as a key press would.
---@param call_id string
---@param answer any
function M.answer_call(call_id, answer)
  resolve_dialog(
    vim.iter(queue):find(function(dialog)
      return dialog.call_id == call_id
    end),
    answer
  )
end

---Cancels the dialogs of `session`, or only that of its tool call `call_id`. Cancels all dialogs if `session` is nil.
---@param session? string
---@param call_id? string
function M.cancel_dialogs(session, call_id)
  for _, dialog in ipairs(vim.list_slice(queue)) do
    if not session or dialog.session == session and (not call_id or dialog.call_id == call_id) then
      resolve_dialog(dialog, nil)
    end
  end
end

local group = api.nvim_create_augroup("agent-ls.dialog", {})
api.nvim_create_autocmd({ "VimResized", "WinEnter", "WinScrolled", "CursorMoved", "CursorMovedI" }, {
  group = group,
  callback = function(event)
    if is_open() and api.nvim_win_get_tabpage(window) == api.nvim_get_current_tabpage() then
      local previous_covered_rows = windows.covered_rows
      layout_window()
      if previous_covered_rows ~= windows.covered_rows or event.event == "WinEnter" then
        state.notify_changed()
      end
    end
  end,
})
api.nvim_create_autocmd("TabEnter", {
  group = group,
  callback = vim.schedule_wrap(function()
    if is_open() and api.nvim_win_get_tabpage(window) ~= api.nvim_get_current_tabpage() then
      close_window()
      open_window()
      refresh_dialog()
    end
  end),
})

return M
