from tegula._switch import adopt_or_fail

adopt_or_fail(__name__)
