! Fortran's modules, derived types and arrays. It prints where things are as names.h does.
module ocean
  implicit none
  type cell
    real(8) :: depth = 1.5
    integer :: marks(0:1, -1:1) = 0
    character(len=6) :: tag = 'reef'
  end type
  type, extends(cell) :: trench
    integer, allocatable :: ids(:)
    type(cell), pointer :: next => null()
  end type
  integer, parameter :: most = 7
  integer :: table(2, 3) = reshape([11, 21, 12, 22, 13, 23], [2, 3])
  real(8), allocatable, target :: temp(:), grid(:, :), unused(:)
  real(8), pointer :: row(:) => null()
  type(cell) :: cells(2)
  type(trench) :: deep
  class(cell), allocatable :: mixed(:)
contains
  subroutine place(spec, address, bytes)
    character(len=*) :: spec
    integer(kind=selected_int_kind(18)) :: address
    integer :: bytes
    print '(a, a, i0, a, i0)', spec, achar(9), address, achar(9), bytes
  end subroutine

  subroutine hand_over()
    interface
      subroutine raise(signal) bind(c)
        integer, value :: signal
      end subroutine
    end interface
    flush(6)
    call raise(5)
  end subroutine

  subroutine step(n, shaped, sized, open, label)
    integer :: n, shaped(0:, :), sized(n, n), open(2, *)
    character(len=*) :: label
    integer :: scratch(n)
    scratch = n
    call place('step::shaped(1,2)', loc(shaped(1, 2)), 4)
    call place('step::sized(1,2)', loc(sized(1, 2)), 4)
    call place('step::open(2,3)', loc(open(2, 3)), 4)
    call place('step::scratch(2)', loc(scratch(2)), 4)
    call hand_over()
    sized(1, 2) = scratch(1) + len(label)
  end subroutine
end module

subroutine outside()
  common /shared/ first, second
  second = 2.5
end subroutine

program sim
  use ocean
  integer, save :: wide(6, 2), square(2, 2)
  common /shared/ first, second
  allocate(temp(-1:1), grid(2:4, 3), deep%ids(3), deep%next)
  allocate(trench :: mixed(3))
  temp = [1d0, 2d0, 3d0]
  row => grid(3, :)
  call outside()
  call place('table(2,1)', loc(table(2, 1)), 4)
  call place('Ocean::TABLE(1, 3)', loc(table(1, 3)), 4)
  call place('table(:,2:3)', loc(table(1, 2)), 16)
  call place('table(most - 5, table(1,1) - 9)', loc(table(2, 2)), 4)
  call place('cells(2)%marks(1,-1)', loc(cells(2)%marks(1, -1)), 4)
  call place('cells(2)%Tag(2:3)', loc(cells(2)%tag) + 1, 2)
  call place('temp', loc(temp), 24)
  call place('temp(-1)', loc(temp(-1)), 8)
  call place('grid(3,2)', loc(grid(3, 2)), 8)
  call place('grid(:,3)', loc(grid(2, 3)), 24)
  call place('row(3)', loc(grid(3, 3)), 8)
  call place('deep%depth', loc(deep%depth), 8)
  call place('deep%ids(2)', loc(deep%ids(2)), 4)
  call place('deep%next%tag', loc(deep%next%tag), 6)
  call place('mixed(3)%depth', loc(mixed(3)%depth), 8)
  call place('second', loc(second), 4)
  call hand_over()
  call step(2, wide(1:6:2, :), square, table, 'tide')
end program
