"""Records what `transformers` renders from small chat templates, for `cargo test` to match.

    python checks/chat_templates.py

Each leans on something that Python and Jinja do in a way of their own.
"""

import json
from pathlib import Path
from typing import Any

import jinja2
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

RECORDS = Path(__file__).parent.parent / "crates/tegula-models/tests/models/templates.json"

SCHEMA = {"type": "array", "items": {"type": "number"}, "default": [1e-07, 1e16, 2.0, None, True]}
CALL = {"type": "function", "function": {"name": "gauge", "arguments": {"unit": "µm", "days": 2}}}
INPUTS: dict[str, Any] = {
    "text": " it's <b>très</b> & très 🌧\x1f",
    "tools": [{"name": "gauge", "parameters": SCHEMA, "empty": {}}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Dry?"}], "name": "Ann"},
        {"role": "assistant", "content": None, "tool_calls": [CALL], "thinking": "Look."},
        {"role": "tool", "content": "0 mm", "tool_call_id": "7"},
    ],
}

# Each line is printed as one list.
EXPRESSIONS = r"""
messages, documents, add_generation_prompt, absent, (1,), (), text, 'a\u00a0\u200b\u0301"\'\\\n'
tools[0].parameters.default | map('string') | list, 'x' ~ tools[0].parameters.default[0] ~ none ~ absent ~ [text]
tools[0].parameters.default | join(' '), messages | join(attribute='role', d='/'), absent | length, absent | string
tools | tojson, text | tojson, text | tojson(ensure_ascii=true), {1: (2,), none: 3} | tojson
tools | tojson(indent=2), messages | tojson(indent='\t', sort_keys=true), tools | tojson(separators=(',', ':'))
absent | tojson
text.find('&'), text.rfind('très'), text.find('è', 12), text.index('b', 0, -3), text.find('', 99), text.count('è', 12)
text.index('absent')
text.startswith(('x', 'it'), 1), text.endswith('très', 0, -3), text.strip()
text.lstrip(' i'), text.rstrip(), text | trim
text.split(), text.split(none, 2), text.rsplit(maxsplit=1), text.rsplit('è', 1)
text.split(sep='è'), ''.split(), ''.split('x')
text.partition('è'), text.rpartition('è'), text.rpartition('x'), text.removeprefix(' it'), text.removesuffix('x')
'a\r\nb\rc\u2028\nd\n'.splitlines(), 'a\r\nb'.splitlines(true), text.title()
text | title, text.swapcase(), 'Aß'.casefold()
'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3), 'é'.rjust(3, '.'), '-5'.zfill(4), 'a' | center(4), 'A B'.istitle()
'%s has %d' % (messages[0].name, 2), '%.2f' % 1.5, '{} {x}'.format(1, x='y'), -7 % 3, -7 // 2, 7 / 2, messages[2:] + [1]
'<' + text | safe, text | safe + '>', '<' ~ text | safe, text | e, (text | safe) | e
text is sequence, {} is sequence, messages[1:] is sequence, 1 is sequence, none is iterable, text is iterable
tools[0].parameters.items is mapping, tools[0].parameters['items'] is mapping
tools[0].keys is defined, text.items is defined
tools[0].parameters.items() | list, tools[0].get('x'), tools[0].keys() | list
namespace(items=[1]).items, dict(z=1, a=2)
1 if messages | selectattr('role', 'eq', 'x') else 0
messages | rejectattr('name', 'defined') | map(attribute='role') | first
[1, 2, 1].index(2), [1, 2, 1].count(1), messages[::-1].index(messages[0])
['b', 'A', 'c'] | sort(true), {'b': 1, 'a': 2} | dictsort(false, 'value')
'x' | int, ' 12 ' | int, '1_0.5' | float, 'x' | float
'' | default('d', boolean=true), absent | default(none), none | default(1)
'a\n\nb\n' | indent, 'a\n\nb' | indent('> ', first=true, blank=true), '' | indent(2, true), 2.5 | round, none | trim
tools | upper, text | truncate(9), text | wordcount, tools[0].get('x', absent), '12'.isdecimal()
""".strip().splitlines()

TEMPLATES = [
    *(f"{{{{ [{line}] }}}}" for line in EXPRESSIONS),
    "{{ 1e-7 }} {{ true }} {{ none }} {{ absent }} {{ 10.0 ** 16 }} {{ tools }}",
    "{% for key in {'z': 1, 'a': 2} %}{{ key }}{% endfor %}{% for m in messages | select %}{{ loop.last }}{% endfor %}",
    "{% set x = 1 %}{%generation%}{% set x = 2 %}{{ x }}{%+\tendgeneration-%} {{ x }}{{ '{% generation %}' }}",
    "  {% if true %}\r\n a\r  {# note #}\n{{ 'b\r\n' }}\n  {%+ endif %}\n\n",
    "{% macro f(x) %}{{ x ~ 1e-7 }}{{ x + 'b' }}{% endmacro %}{{ f('a') }}",
    "{% for i in range(9) %}{{ i }}{% break %}{% endfor %}",
    "{{ strftime_now('%%f %z%Z.') }}{{ strftime_now('%f') | length }}{{ strftime_now('%x') | length }}",
    r"{% if tools: %}{{ '\U0001F327\a\v\/\d\\a' }}{% endif %}{% autoescape true %}{{ text }}{% endautoescape %}",
    "{% set roles = messages | map(attribute='role') %}{{ roles | first }}{{ roles | list }}{{ roles | list }}",
    "{{ messages.append(1) }}",
]


def main() -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    variables = {name: value for name, value in INPUTS.items() if name != "messages"}

    def rendered(template: str) -> Any:
        options: dict[str, Any] = {"chat_template": template, "add_generation_prompt": True, "tokenize": False}
        try:
            return tokenizer.apply_chat_template(INPUTS["messages"], **options, **variables)
        except (jinja2.exceptions.SecurityError, TypeError, ValueError):
            return None

    cases = ",\n".join(json.dumps([template, rendered(template)]) for template in TEMPLATES)
    # The inputs are a text of their own, so that any reader of this file keeps the order of their keys.
    RECORDS.write_text(f'{{"inputs": {json.dumps(json.dumps(INPUTS))}, "cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
