# Makes programs of the manual's examples, in the folder `out`. Those whose names start with `run` are to be run.
#
# An example that has a `main` is a program already. The others become functions of run.cpp. The tasks' examples are
# only compiled, since their models would have to be downloaded.
BEGIN {
    snippets = out "/run.cpp"
    print "#include <cassert>\n#include <iostream>\n#include <tegula/tegula.hpp>\nusing namespace tegula;" > snippets
}
/^```(c|cpp)$/ { language = substr($0, 4); text = "#line " FNR + 1 " \"" FILENAME "\"\n"; next }
/^```$/ && language {
    is_run = FILENAME !~ /tasks/
    if (text ~ /int main/) {
        print text > (out "/" (is_run ? "run" : "compile") NR "." language)
    } else {
        print "void example" NR "() {\n" text "}" > snippets
        if (is_run) calls = calls "example" NR "();\n"
    }
    language = ""
}
language { text = text $0 "\n" }
END { print "int main() {\n" calls "}" > snippets }
