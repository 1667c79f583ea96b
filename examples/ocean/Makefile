FC = gfortran
FFLAGS = -O2

model: mo_grid.o mo_ocean.o main.o
	$(FC) $(FFLAGS) $^ -o $@

%.o: src/%.F90
	$(FC) $(FFLAGS) -c $<

mo_ocean.o: mo_grid.o
main.o: mo_ocean.o

clean:
	rm -f model *.o *.mod
