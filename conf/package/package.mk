# Installing, and the Debian package.

.PHONY: install uninstall deb

PREFIX ?= /usr/local
MAINTAINER ?= inferd <inferd@example.org>

INSTALLED = $(DESTDIR)$(PREFIX)
BUNDLED_MODEL := $(addprefix models/digits/,model.onnx config.json labels.txt sample.png)

# They lie off the PATH, where the other servers' own packages have files of these names.
LINKS := $(addprefix lib/inferd/bin/,tensorflow_model_server tritonserver)

$(BUILD)/inferd.1: conf/package/manual.sh conf/package/inferd.1.in $(BUILD)/inferd
	@$< $(BUILD)/inferd >$@

# The program looks for the CUDA module in ../lib/inferd, relative to itself.
install: all $(BUILD)/inferd.1 ## Install under PREFIX (/usr/local) and DESTDIR
	install -D -m 755 -t "$(INSTALLED)/bin" $(BUILD)/inferd
	install -d "$(INSTALLED)/lib/inferd/bin"
	for link in $(LINKS); do ln -sf ../../../bin/inferd "$(INSTALLED)/$$link"; done
	install -D -m 644 -t "$(INSTALLED)/share/man/man1" $(BUILD)/inferd.1
	install -D -m 644 -t "$(INSTALLED)/share/inferd/models/digits" $(BUNDLED_MODEL)
	[ ! -e $(BUILD)/libinferd-cuda.so ] || \
		install -D -m 644 -t "$(INSTALLED)/lib/inferd" $(BUILD)/libinferd-cuda.so

# Models that someone has put beside the bundled one stay.
uninstall: ## Remove what `make install` installed
	rm -f $(foreach file,bin/inferd share/man/man1/inferd.1 lib/inferd/libinferd-cuda.so \
		$(LINKS) $(BUNDLED_MODEL:%=share/inferd/%),"$(INSTALLED)/$(file)")
	@for folder in share/inferd/models/digits share/inferd/models share/inferd lib/inferd/bin \
		lib/inferd; do \
		[ ! -d "$(INSTALLED)/$$folder" ] || \
		rmdir --ignore-fail-on-non-empty "$(INSTALLED)/$$folder"; done

deb: MORE_PACKAGES := dpkg-dev
deb: deps ## Write build/inferd_VERSION_ARCH.deb
	@rm -rf $(BUILD)/deb
	@$(MAKE) -s install DESTDIR=$(BUILD)/deb/debian/inferd PREFIX=/usr
	@conf/package/deb.sh $(BUILD)/deb $(VERSION) "$(MAINTAINER)" $(BUILD)
