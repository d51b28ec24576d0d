FLAGS = -O2 -fPIC -Iinclude -DFACTOR=$(FACTOR) -MMD -MP

libpasses.so: first.o second.o plain.o
	hipcc -shared $^ -o $@

%.o: %.hip
	hipcc -nogpuinc $(FLAGS) $(EXTRA) -c $< -o $@

%.o: %.cpp
	$(CXX) $(FLAGS) -c $< -o $@
