CLANG ?= clang
# Some releases of clang and wasi-libc call it wasm32-wasip1.
TARGET ?= wasm32-wasi
CFLAGS ?= -O2 -Wall -Wextra

my-plugin.wasm: main.c json.h
	$(CLANG) --target=$(TARGET) $(CFLAGS) -s -o $@ main.c

my-plugin.native: main.c json.h
	$(CC) $(CFLAGS) -g -o $@ main.c
