import tiny

print(tiny.GREETING)
