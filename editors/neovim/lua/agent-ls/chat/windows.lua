-- Manages the chat's two windows: the transcript, and the input below it.
local api = vim.api
local config = require("agent-ls.config")
local scratch = require("agent-ls.ui.scratch")

local M = {
  ---The number of rows at the bottom of the transcript window that a dialog hides.
  covered_rows = 0,
}

local MIN_SIDE_BY_SIDE_COLUMNS = 120
local MAX_INPUT_ROWS = 10

---@type { transcript?: integer, input?: integer }
local chat_windows = {}
local group = api.nvim_create_augroup("agent-ls.windows", {})

---Returns `window` if it is valid and in the current tab page, otherwise nil.
local function filter_current_tab(window)
  local is_valid = window and api.nvim_win_is_valid(window)
  return is_valid and api.nvim_win_get_tabpage(window) == api.nvim_get_current_tabpage() and window or nil
end

---Returns the transcript window, or nil if it is not open in the current tab page.
---@return integer? window
function M.get_transcript_window()
  return filter_current_tab(chat_windows.transcript)
end

---Returns the input window, or nil if it is not open in the current tab page.
---@return integer?
function M.get_input_window()
  return filter_current_tab(chat_windows.input)
end

---Returns the window that the user edits files in: the current one, the previous one, or the first with a normal
---buffer.
---@return integer?
function M.find_file_window()
  local candidates = { api.nvim_get_current_win(), vim.fn.win_getid(vim.fn.winnr("#")) }
  return vim.iter(vim.list_extend(candidates, api.nvim_tabpage_list_wins(0))):find(function(window)
    return window ~= 0
      and vim.fn.win_gettype(window) == ""
      and not vim.wo[window].winfixbuf
      and vim.bo[api.nvim_win_get_buf(window)].buftype == ""
  end)
end

---Opens `path` at the 1-based `line` in the window from `find_file_window`, or in a new split if there is none.
---@param path string
---@param line? integer
function M.open_file(path, line)
  local buffer = vim.fn.bufadd(path)
  local window = M.find_file_window()
  vim.cmd.stopinsert()
  if window then
    api.nvim_set_current_win(window)
  else
    vim.cmd("topleft vnew | setlocal bufhidden=wipe")
  end
  vim.cmd("normal! m'")
  vim.bo[buffer].buflisted = true
  vim.cmd("hide buffer " .. buffer)
  if line then
    api.nvim_win_set_cursor(0, { math.max(1, math.min(line, api.nvim_buf_line_count(buffer))), 0 })
    vim.cmd("normal! zv^")
  end
end

---Closes both chat windows. If one is Neovim's last window, an empty window replaces it.
function M.close()
  local windows = chat_windows
  chat_windows = {}
  api.nvim_clear_autocmds({ group = group })
  for _, window in pairs(windows) do
    if api.nvim_win_is_valid(window) and not pcall(api.nvim_win_close, window, true) then -- The last window.
      api.nvim_win_call(window, function()
        vim.cmd("new")
      end)
      pcall(api.nvim_win_close, window, true)
    end
  end
end

---Fits the height of the input window to its text.
function M.resize_input()
  local window = M.get_input_window()
  if window then
    local rows = math.min(api.nvim_win_text_height(window, {}).all, MAX_INPUT_ROWS, math.floor(vim.o.lines / 4))
    local winbar_rows = vim.wo[window].winbar ~= "" and 1 or 0
    api.nvim_win_set_height(window, math.max(rows, vim.o.lines >= 36 and 3 or 1) + winbar_rows)
    api.nvim_win_call(window, function()
      if api.nvim_win_text_height(window, {}).all <= vim.fn.winheight(0) then
        vim.fn.winrestview({ topline = 1, skipcol = 0 })
      end
    end)
  end
end

---Returns the transcript window's split direction and size, from `config.position` and `config.size`.
---@return vim.api.keyset.win_config
local function get_split_config()
  local position = config.position
  if position == "auto" then
    position = vim.o.columns >= MIN_SIDE_BY_SIDE_COLUMNS and "right" or "bottom"
  end
  local function resolve_size(screen_size, default_size)
    local size = config.size or default_size
    return math.max(4, math.floor(size < 1 and size * screen_size or size))
  end
  if position == "bottom" then
    return { win = -1, split = "below", height = resolve_size(vim.o.lines, 0.48) }
  end
  return { win = -1, split = position, width = resolve_size(vim.o.columns, math.min(0.4 * vim.o.columns, 100)) }
end

---Closes the chat when either of its windows closes, or when the user quits the last other window.
local function create_close_autocmds()
  api.nvim_create_autocmd("WinClosed", {
    group = group,
    pattern = { tostring(chat_windows.transcript), tostring(chat_windows.input) },
    callback = function()
      local windows_at_close = chat_windows
      vim.schedule(function()
        if chat_windows == windows_at_close then
          M.close()
        end
      end)
    end,
  })
  api.nvim_create_autocmd("QuitPre", { -- Otherwise :q in the last file would leave the chat open.
    group = group,
    nested = true,
    callback = function()
      local other_windows = vim.tbl_filter(function(window)
        return vim.fn.win_gettype(window) ~= "popup"
          and window ~= chat_windows.transcript
          and window ~= chat_windows.input
      end, api.nvim_tabpage_list_wins(0))
      if M.get_transcript_window() and vim.deep_equal(other_windows, { api.nvim_get_current_win() }) then
        M.close()
      end
    end,
  })
end

---Opens the chat's windows in the current tab page, without focusing them. Closes any earlier ones.
---@param transcript_buffer integer
---@param input_buffer integer
function M.open(transcript_buffer, input_buffer)
  M.close()
  local split_config = get_split_config()
  local transcript_window = api.nvim_open_win(transcript_buffer, false, split_config)
  local shared_options = { winfixwidth = split_config.width ~= nil, winfixheight = true }
  scratch.set_window_options(transcript_window, shared_options)
  chat_windows = {
    transcript = transcript_window,
    input = api.nvim_open_win(input_buffer, false, { win = transcript_window, split = "below", height = 1 }),
  }
  scratch.set_window_options(chat_windows.input, shared_options)
  for name, value in pairs({
    winfixheight = split_config.height ~= nil,
    conceallevel = 2,
    concealcursor = "nc",
    winbar = "%{%v:lua.require'agent-ls.status'.format_winbar(winwidth(0))%}",
    winhighlight = "WinBarNC:WinBar,StatusLine:WinSeparator,StatusLineNC:WinSeparator",
    fillchars = "eob: ,stl:─,stlnc:─",
    statusline = "%=",
  }) do
    vim.wo[transcript_window][0][name] = value
  end
  create_close_autocmds()
end

return M
