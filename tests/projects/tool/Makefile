HIPCC ?= /opt/rocm/bin/hipcc
GPU_ARCH ?= gfx906
PREFIX ?= /usr/local
PROGRAM = tool

$(PROGRAM): main.cpp work.cpp
	$(HIPCC) $(GPU_ARCH:%=--offload-arch=%) -o $@ work.cpp main.cpp

install: $(PROGRAM)
	install -D $(PROGRAM) "$(PREFIX)/bin/$(PROGRAM)"
