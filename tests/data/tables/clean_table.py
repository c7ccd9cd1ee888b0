"""A small table, and the inputs that it gives."""

CLEAN = "Größe,price,city,kind\n1.5,1200,Köln,cat\n-2.25,15.5,Bonn,dog\n0.125,3,Köln,dog\n"
INPUTS = [[1.5, 1200, 0, 1], [-2.25, 15.5, 1, 0], [0.125, 3, 0, 1]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


def as_text(header, rows, separator=","):
    return "".join(f"{x}\n" for x in [header, *(separator.join(map(str, row)) for row in rows)])
