-- Computes syntax highlight spans for text that has no buffer of its own.
local api = vim.api

local M = {}

local INLINE_MARKDOWN_QUERY = [[
  (code_span) @AgentLsInlineCode
  (strong_emphasis) @markup.strong
  (emphasis) @markup.italic
  (link_destination) @AgentLsLink
  ([(code_span_delimiter) (emphasis_delimiter)] @conceal (#not-eq? @conceal "~"))
]]

---Returns, by row, the spans that `query` captures when `rows` are parsed as `language`.
---@param rows string[]
---@param language string
---@param query vim.treesitter.Query
---@return agent_ls.Span[][]
local function get_treesitter_spans(rows, language, query)
  local source = table.concat(rows, "\n")
  local spans = vim.defaulttable(function()
    return {}
  end)
  local tree = vim.treesitter.get_string_parser(source, language, { injections = { [language] = "" } }):parse()[1]
  for id, node in query:iter_captures(tree:root(), source) do
    local name = query.captures[id]
    local node_start_row, node_start_column, node_end_row, node_end_column = node:range()
    local group = vim.startswith(name, "AgentLs") and name or ("@%s.%s"):format(name, language)
    for row = node_start_row, math.min(node_end_row, #rows - 1) do
      local start_column = row == node_start_row and node_start_column or 0
      local end_column = row == node_end_row and node_end_column or #rows[row + 1]
      table.insert(
        spans[row + 1],
        name == "conceal" and { start_column, end_column, conceal = "" } or { start_column, end_column, group }
      )
    end
  end
  return spans
end

---@type table<string, integer> By filetype, a scratch buffer with that syntax loaded.
local syntax_buffers = {}

---Returns, by row from `first_row` on, the spans from the Vim syntax file of `filetype`. Neovim ships syntax files for
---hundreds of languages, but Tree-sitter parsers for few.
---@return agent_ls.Span[][]
local function get_vim_syntax_spans(rows, filetype, first_row)
  if not (syntax_buffers[filetype] and api.nvim_buf_is_loaded(syntax_buffers[filetype])) then
    syntax_buffers[filetype] = api.nvim_create_buf(false, true)
    vim.bo[syntax_buffers[filetype]].undolevels = -1
    vim.bo[syntax_buffers[filetype]].syntax = filetype
  end
  api.nvim_buf_set_lines(syntax_buffers[filetype], 0, -1, true, rows)
  local spans = {}
  api.nvim_buf_call(syntax_buffers[filetype], function()
    for row = first_row, #rows do
      local start_column = 0
      local current_id = 0
      spans[row] = {}
      for column = 0, #rows[row] do
        local syntax_id = column < #rows[row] and vim.fn.synID(row, column + 1, 1) or 0
        if syntax_id ~= current_id then
          if current_id ~= 0 then
            table.insert(spans[row], { start_column, column, vim.fn.synIDattr(current_id, "name") })
          end
          start_column = column
          current_id = syntax_id
        end
      end
    end
  end)
  return spans
end

---Returns the spans of `rows` by row, from Tree-sitter if `filetype` has a parser, or else from its syntax file. Rows
---before `first_row` are only context.
---@param rows string[]
---@param filetype string
---@param first_row integer
---@return agent_ls.Span[][] spans
function M.get_code_spans(rows, filetype, first_row)
  local language = vim.treesitter.language.get_lang(filetype) or filetype
  local ok, query = pcall(function()
    return vim.treesitter.language.add(language) and vim.treesitter.query.get(language, "highlights")
  end)
  return ok and query and get_treesitter_spans(rows, language, query) or get_vim_syntax_spans(rows, filetype, first_row)
end

---Returns the spans for the inline markup in `text`, one line of Markdown.
---@param text string
---@return agent_ls.Span[]
function M.get_markdown_spans(text)
  if not (text:find("[`*_[]") and vim.treesitter.language.add("markdown_inline")) then
    return {}
  end
  -- The parser finds emphasis in `__init__` and `2*3*4`. Mask those delimiters, because concealing them would display
  -- `init` and `234`.
  text = text:gsub("__", "xx"):gsub("%f[*](%*+)%f[%w]()", function(stars, end_index)
    return text:sub(end_index - #stars - 1, end_index - #stars - 1):find("%w") and ("x"):rep(#stars) or nil
  end)
  return get_treesitter_spans(
    { text },
    "markdown_inline",
    vim.treesitter.query.parse("markdown_inline", INLINE_MARKDOWN_QUERY)
  )[1]
end

return M
