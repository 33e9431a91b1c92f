CLANG ?= clang
# Some releases of clang and wasi-libc call it wasm32-wasip1.
TARGET ?= wasm32-wasi
CFLAGS ?= -O2 -Wall -Wextra

my-plugin.wasm: main.c json.h template.inc
	$(CLANG) --target=$(TARGET) $(CFLAGS) -s -o $@ main.c

my-plugin.native: main.c json.h template.inc
	$(CC) $(CFLAGS) -g -o $@ main.c

# The template's bytes, as a list for an initializer.
template.inc: template.j2
	od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@
