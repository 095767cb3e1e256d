-- Builds styled lines as plain data. `ui.buffer_renderer` writes them to a buffer.
local M = {}

---@alias agent_ls.Chunk [string, string?] Text and its highlight group.
---@alias agent_ls.Span { [1]: integer, [2]: integer, [3]: string?, conceal?: string } Byte range (0-based) and group.
---@alias agent_ls.Location { path: string, line?: integer }

---@class agent_ls.Line
---@field text string
---@field spans? agent_ls.Span[]
---@field background? string
---@field has_markdown? boolean The text may contain inline Markdown.
---@field code? { filetype: string? } Adjacent lines that share this table are highlighted as one code block.
---@field code_offset? integer The byte offset in `text` at which the code starts.
---@field location? agent_ls.Location The file and line that <CR> opens.
---@field is_highlighted? boolean

---@type agent_ls.Line
M.BLANK = { text = "" }

---Splits `text` into lines without their line endings. A final newline does not add an empty line.
---@param text string
---@return string[] lines
function M.split_text(text)
  return vim.split(text:gsub("\r\n", "\n"):gsub("\n$", ""), "\n", { plain = true })
end

---Returns `text` as one line of at most `width` display cells, ending in an ellipsis if it was truncated.
---@param text string
---@param width integer
---@return string line
function M.truncate_text(text, width)
  width = math.max(width, 1)
  local line = text:sub(1, 4 * width + 4):gsub("[%c%z]+", " ")
  if vim.api.nvim_strwidth(line) <= width then
    return line
  end
  local character_count = width - 1
  -- Some characters take two cells.
  while vim.api.nvim_strwidth(vim.fn.strcharpart(line, 0, character_count)) >= width do
    character_count = character_count - 1
  end
  return vim.fn.strcharpart(line, 0, character_count) .. "…"
end

---Returns `count` and `noun`, with a plural "s" unless `count` is 1.
---@param count integer
---@param noun string
---@return string
function M.format_count(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---Concatenates `chunks` into one line, which also gets the entries of `fields`.
---@param chunks agent_ls.Chunk[]
---@param fields? table
---@return agent_ls.Line
function M.from_chunks(chunks, fields)
  local line = vim.tbl_extend("force", fields or {}, { text = "", spans = {} })
  for _, chunk in ipairs(chunks) do
    local start_column = #line.text
    line.text = line.text .. chunk[1]:gsub("\n", " ")
    if chunk[2] then
      table.insert(line.spans, { start_column, #line.text, chunk[2] })
    end
  end
  return line
end

---Returns the lines of `text`, highlighted with `group`. `prefix` starts the first line, and the others are indented by
---its width.
---@param text string
---@param group? string
---@param prefix? agent_ls.Chunk
---@return agent_ls.Line[]
function M.from_text(text, group, prefix)
  prefix = prefix or { "" }
  local result = {}
  local indent = { (" "):rep(vim.api.nvim_strwidth(prefix[1])) }
  for number, row in ipairs(M.split_text(text)) do
    result[number] = M.from_chunks({ number == 1 and prefix or indent, { row, group } })
  end
  return result
end

local SIGNS = {
  ["+"] = { "AgentLsAddedSign", "AgentLsAdded" },
  ["-"] = { "AgentLsRemovedSign", "AgentLsRemoved" },
  [" "] = {},
}

---Renders the unified `diff` with line numbers, syntax highlighting and a location for each line. File names are shown
---if there are several files or, with `options.headers`, if the file is new or deleted.
---@param diff string
---@param options { indent?: string, headers?: boolean }
---@return agent_ls.Line[]
function M.from_diff(diff, options)
  local result = {}
  local indent = options.indent or ""
  local has_multiple_files = select(2, ("\n" .. diff):gsub("\n@@ ", "")) > 0
    and select(2, ("\n" .. diff):gsub("\n%+%+%+ ", "")) > 1
  local old_path, path, filetype, code
  local line_number = 0
  local old_remaining = 0
  local new_remaining = 0
  local function add_label(text, group)
    table.insert(result, M.from_chunks({ { indent .. text, group } }, { location = path and { path = path } }))
  end
  for _, row in ipairs(M.split_text(diff)) do
    local sign = row:sub(1, 1)
    if old_remaining + new_remaining > 0 and SIGNS[sign] then
      local gutter = { indent .. (sign == "-" and "    " or ("%4d"):format(line_number)) .. " ", "AgentLsMuted" }
      table.insert(
        result,
        M.from_chunks({ gutter, { sign .. " ", SIGNS[sign][1] }, { row:sub(2) } }, {
          background = SIGNS[sign][2],
          code = code,
          code_offset = #gutter[1] + 2,
          location = path and { path = path, line = line_number },
        })
      )
      old_remaining = old_remaining - (sign == "+" and 0 or 1)
      new_remaining = new_remaining - (sign == "-" and 0 or 1)
      line_number = line_number + (sign == "-" and 0 or 1)
    elseif row:find("^@@ ") then
      local old_count, new_start, new_count = row:match("^@@ %-%d+,?(%d*) %+(%d+),?(%d*)")
      line_number = tonumber(new_start) or 1
      old_remaining = tonumber(old_count) or 1
      new_remaining = tonumber(new_count) or 1
      if code then
        add_label("   ⋮", "AgentLsMuted")
      end
      code = { filetype = filetype }
    elseif row:find("^%-%-%- ") then
      old_path = row:match("^%-%-%- a/(.-)\t?$")
    elseif row:find("^%+%+%+ ") then
      local new_path = row:match("^%+%+%+ b/(.-)\t?$")
      path = new_path or old_path
      code = nil
      filetype = path and vim.filetype.match({ filename = path })
      local status_suffix = not new_path and " (deleted)" or not old_path and " (new)" or ""
      if has_multiple_files or options.headers and status_suffix ~= "" then
        add_label((path or row:sub(5)) .. status_suffix, "AgentLsTitle")
      end
    elseif not row:find("^diff %-%-git ") then
      add_label(row, "AgentLsMuted")
    end
  end
  return result
end

return M
