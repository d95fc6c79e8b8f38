-- Edits specs in a headless Neovim that has the set-up of docs/editors.md. `.ci/editor` runs it in an empty folder.

local function wait(what, condition)
  assert(vim.wait(20000, condition, 10), "timed out before " .. what)
  print("ok: " .. what .. "\n")
end

local function type_keys(keys)
  vim.api.nvim_feedkeys(vim.keycode(keys), "mtx", false)
end

local function go_to(pattern)
  vim.fn.cursor(1, 1)
  assert(vim.fn.search(pattern, "c") > 0, pattern)
end

-- The text that each diagnostic of a severity underlines.
local function underlined(severity)
  local texts = vim.tbl_map(function(found)
    return vim.api.nvim_buf_get_text(0, found.lnum, found.col, found.end_lnum, found.end_col, {})[1]
  end, vim.diagnostic.get(0, { severity = severity }))
  return table.concat(texts, " ")
end

vim.o.showmode = false
local status
vim.lsp.config("gk", { on_exit = function(code) status = code end })

vim.fn.writefile({ "// größe 🦀", "fn twice(x) = 2 * x;" }, "used.gk")
vim.fn.writefile({
  'use "used.gk";',
  'use "window.gk";',
  "",
  "op scale<T: float>(",
  "    /// 日本語 rows.",
  "    input: T[N, C],",
  ") -> y: T[N, C] {",
  '    require C > 0, "größe 🦀 {N} {oops}";',
  "    let G=group_size(C, 1);",
  "    grid block (n, c) in (N, C) { y[n, c] = twice(input[n, c]); }",
  "}",
}, "scale.gk")
vim.cmd.edit("scale.gk")
local spec = vim.api.nvim_get_current_buf()

wait("an error is placed after non-ASCII text", function() return underlined("ERROR") == "oops" end)
go_to("oops")
type_keys("cwC<Esc>")
wait("it goes when it is corrected", function() return #vim.diagnostic.get(0) == 0 end)

type_keys("Go<CR>fn unused(value) = valeu +<Esc>")
wait("half a function is a syntax error", function() return #vim.diagnostic.get(0, { severity = "ERROR" }) == 1 end)
type_keys("A 1;<Esc>")
wait("an unknown name in it is a warning", function() return underlined("WARN") == "valeu" end)

go_to("input\\[n")
type_keys("K")
wait("hover shows the shape and the comment", function()
  local window = vim.b[spec].lsp_floating_preview
  local lines = window and vim.api.nvim_buf_get_lines(vim.api.nvim_win_get_buf(window), 0, -1, true) or {}
  return vim.list_contains(lines, "input: T[N, C]") and vim.list_contains(lines, "日本語 rows.")
end)

for name, file in pairs({ twice = "used.gk", group_size = "window.gk" }) do
  go_to(name)
  type_keys("<C-]>")
  wait(name .. " leads to " .. file, function()
    return vim.fn.expand("%:t") == file and vim.fn.expand("<cword>") == name
  end)
  vim.cmd.buffer(spec)
end

-- The menu opens only in insert mode, so a mapping waits for it there.
local offered
vim.keymap.set("i", "<F2>", function()
  vim.wait(20000, function() return #vim.fn.complete_info().items > 0 end, 10)
  offered = vim.tbl_map(function(item) return item.word end, vim.fn.complete_info().items)
end)
go_to("let G")
type_keys("olet w = window_<C-x><C-o><F2><Esc>dd")
wait("a function of a shipped spec is completed", function() return vim.deep_equal(offered, { "window_count" }) end)

vim.lsp.buf.format({ timeout_ms = 20000 })
vim.cmd.write()
wait("formatting agrees with gk fmt", function()
  return vim.fn.search("let G = group", "n") > 0 and vim.system({ "gk", "fmt", "--check", "scale.gk" }):wait().code == 0
end)

vim.cmd.edit("used.gk")
go_to("x;")
type_keys("cwz<Esc>")
vim.cmd.buffer(spec)
wait("an unsaved mistake in a used file shows at the call", function()
  return vim.startswith(underlined("ERROR"), "twice(")
end)

vim.lsp.get_clients({ name = "gk" })[1]:stop()
wait("the server exits with status 0", function() return status == 0 end)
