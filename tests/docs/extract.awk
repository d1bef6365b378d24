# Turns the C++ samples of Markdown pages into one source file, with a namespace and a function for each page.
# A sample's types and templates, up to its last "};", go before the function. Its other lines go into it, where later
# samples see their variables. A whole program's main() is unwrapped.
# A sample that matches `left_out` is left out.
function end_page() {
  if (body != "" || types != "") print "namespace page_" ++pages " {\n" types "void samples() {\n" body closers "}\n}"
  types = body = closers = ""
}

function end_sample(   i, split_at) {
  for (i = 1; i <= count; ++i) {
    if (lines[i] ~ left_out) return
    if (lines[i] == "};") split_at = i
    if (lines[i] == "int main() {") lines[i] = lines[count] = ""
  }
  body = body "{\n"
  closers = closers "}"
  for (i = 1; i <= count; ++i) {
    line = "#line " first + i " \"" FILENAME "\"\n" lines[i] "\n"
    if (lines[i] ~ /^#include/) print line
    else if (i <= split_at) types = types line
    else body = body line
  }
}

BEGIN { print "#include \"tests/docs/given.h\"" }
FNR == 1 { end_page() }
/^ *```cpp$/ { first = FNR; indent = index($0, "`"); count = 0; is_inside = 1; next }
is_inside && /^ *```$/ { is_inside = 0; end_sample(); next }
is_inside { lines[++count] = substr($0, indent) }
END { end_page() }
