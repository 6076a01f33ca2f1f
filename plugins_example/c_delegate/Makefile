PYTHON ?= python
OUT ?= .
CFLAGS ?= -O2 -Wall
INCLUDE := $(shell $(PYTHON) -c "import delegant; print(delegant.c_include_dir())")
$(if $(INCLUDE),,$(error Install delegant, or set PYTHON to an interpreter that has it))

all: $(OUT)/c_delegate.so $(OUT)/xnnpack_adaptor.so

$(OUT)/%.so: %.c
	$(CC) $(CFLAGS) -shared -fPIC -I"$(INCLUDE)" $< -o $@ -ldl
