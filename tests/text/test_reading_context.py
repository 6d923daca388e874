"""The same characters are read differently in different English sentences."""

import pytest

from speechgate.text.english import spell_out


def cases(table):
    """Each line is "written | spoken", or a text that has to stay as it is."""
    rows = [line.split(" | ") for line in table.strip().splitlines()]
    return pytest.mark.parametrize(("written", "spoken"), [(row[0], row[-1]) for row in rows])


@cases(r"""
We know that $2 + 2 = 4$ holds. | We know that two plus two equals four holds.
$ 2 + 2 = 4 $ | two plus two equals four
$$10 - 3 < 8$$ | ten minus three less than eight
Take $5$ and $-3$. | Take five and minus three.
$2x$ or $3m$ | two x or three m
the $n$th of $1984 / 2$ | the nth of one thousand nine hundred and eighty four over two
$2\pi r \leq 10^{n-1}$ | two pi r less than or equal to ten to the power of n minus one
\(x_1 \neq \sqrt{2}\) | x sub one does not equal square root of two
$3 \times \frac{1}{x^{2}}$ | three times one over x squared
$5 \text{ apples}$ | five apples
$2 and $4 | two dollars and four dollars
$2 + $2 = $4 | two dollars plus two dollars equals four dollars
$5/$.50 | five dollars / fifty cents
from $5 to 10$ | from five dollars to ten dollars
It is $5 if $x > 2$. | It is five dollars if x greater than two.
5$ or 6$ | five dollars or six dollars
$HOME and $PATH
""")
def test_dollar_signs_enclose_mathematics_or_mark_money(written, spoken):
    assert spell_out(written) == spoken


@cases("""
The ZIP code is 90210. | The ZIP code is nine zero two one zero.
The ZIP code for Beverly Hills is 90210 | The ZIP code for Beverly Hills is nine zero two one zero
Salem, Oregon 97301 | Salem, Oregon nine seven three zero one
Call 911. | Call nine one one.
She dialled 999 at once. | She dialled nine nine nine at once.
Your code is 482913. | Your code is four eight two nine one three.
Code 482 913 expires soon | Code four eight two, nine one three expires soon
4829 is your login code. | four eight two nine is your login code.
PIN: 1984 | pin: one nine eight four
Your OTP is AB945 | Your OTP is AB nine four five
Order #48291 | Order number four eight two nine one
My account number is 5521. | My account number is five five two one.
the card ending in 2019 | the card ending in two zero one nine
Ring 020 7946 0018. | Ring zero two zero, seven nine four six, zero zero one eight.
(0161) 496 0123 | zero one six one, four nine six, zero one two three
Call us on 5551234 | Call us on five five five one two three four
555 123 4567 | five five five, one two three, four five six seven
+44 7700 900123 | plus four four, seven seven zero zero, nine zero zero one two three
Your PIN is 4821 thanks. | Your pin is four eight two one thanks.
4111 1111 1111 | four one one one, one one one one, one one one one
""")
def test_a_code_is_read_digit_by_digit(written, spoken):
    assert spell_out(written) == spoken


@cases("""
Call 250 customers. | Call two hundred and fifty customers.
The code is 1200 lines long. | The code is one thousand two hundred lines long.
Order 500 now. | Order five hundred now.
The number is 911. | The number is nine hundred and eleven.
The population is 90210. | The population is ninety thousand two hundred and ten.
a book called 1984 | a book called nineteen eighty four
2019 2020 2021 | twenty nineteen twenty twenty twenty twenty one
Call me at 10:30. | Call me at ten thirty.
Call me on 2024-05-01 | Call me on May first, twenty twenty four
The extension is 120 cm. | The extension is one hundred and twenty centimeters.
""")
def test_an_amount_near_the_name_of_a_code_stays_an_amount(written, spoken):
    assert spell_out(written) == spoken


@cases("""
Rocky IV | Rocky four
I saw Rocky II and Rocky V. | I saw Rocky two and Rocky five.
Final Fantasy VII's music | Final Fantasy seven's music
Super Bowl LVIII and Super Bowl XL | Super Bowl fifty eight and Super Bowl forty
chapter iv, World War I | chapter four, World War one
parts III and IV | parts three and four
in MCMXCIV | in one thousand nine hundred and ninety four
Henry IV, Henry V and Charles I. | Henry the fourth, Henry the fifth and Charles the first.
Pope John Paul II | Pope John Paul the second
Robert Griffin III | Robert Griffin the third
an IV drip | an I.V drip
Start IV fluids | Start I.V fluids
Tell John I read the book I like.
Malcolm X wore size XL in Washington DC.
Xi has a CV, a CD and a MIX of songs.
Edit it in vi. | Edit it in V.I.
ROCKY IV, DSM-IV | ROCKY four, DSM-four
Press V for John V. Smith.
""")
def test_a_roman_numeral_is_a_number_and_similar_letters_are_not(written, spoken):
    assert spell_out(written) == spoken


@cases("""
THIS IS IT, AND IT IS FOR US. | this is it, and it is for us.
She said DO IT NOW and left. | She said do it now and left.
FIX IT! | FIX it!
CONTACT US | CONTACT us
IT WORKS. | it WORKS.
THE FBI TOLD US ABOUT THE US IT BUDGET. | the FBI told us about the US IT BUDGET.
the US IT budget
NASA IT staff met the WHO in the US.
US GDP
US, UK
""")
def test_shouted_words_are_words_and_abbreviations_stay_letters(written, spoken):
    assert spell_out(written) == spoken


@cases("""
It is –4 °C | It is minus four degrees Celsius
‑2, -½, $-5 or (–3) | minus two, minus one half, minus five dollars or (minus three)
5 –9 and -5–-1 | five to nine and minus five to minus one
<5 ms, aged >12 | less than five milliseconds, aged greater than twelve
p<.05 and 5<x<9 | p less than point zero five and five less than x less than nine
≤ 3 or >=$5 | less than or equal to three or greater than or equal to five dollars
≈3 +/-1e-5 | approximately three plus or minus one times ten to the power of minus five
List<T> and <Enter>
""")
def test_a_sign_is_never_dropped(written, spoken):
    assert spell_out(written) == spoken


@cases("""
1h 30m, or 2m30s | one hour thirty minutes, or two minutes thirty seconds
5m 3m, 5m ago | five meters three meters, five minutes ago
in 30s, in the 30s | in thirty seconds, in the thirties
1013 hPa | one thousand and thirteen hectopascals
35 µg/m³, in µg/m³ | thirty five micrograms per cubic meter, in micrograms per cubic meter
5 mg/kg/day | five milligrams per kilogram per day
9 m/s^2 and 1 ft² | nine meters per second squared and one square foot
5 mV, 1 GWh, 4 GiB | five millivolts, one gigawatt-hour, four gibibytes
7 L/100km | seven liters per one hundred kilometers
She is 5'11" | She is five feet eleven inches
It draws 2 A. | It draws two amperes.
a 5K run, 3 in a row, Room 12 C | a five K run, three in a row, Room twelve C
min/max in GB
""")
def test_a_unit_is_named_and_similar_letters_are_not(written, spoken):
    assert spell_out(written) == spoken


@cases("""
2025-03-04T14:30:00Z | March fourth, twenty twenty five, at fourteen thirty UTC
19990304T0905+0530 | March fourth, nineteen ninety nine, at nine oh five UTC plus five thirty
1999-03-04 09:05:00.000-05:00 | March fourth, nineteen ninety nine, at nine oh five UTC minus five
1999-03-04 09:05-10:05 | March fourth, nineteen ninety nine, at nine oh five to ten oh five
2025-03, 2010-11 | March twenty twenty five, twenty ten to eleven
""")
def test_an_iso_timestamp_is_a_date_and_a_time(written, spoken):
    assert spell_out(written) == spoken


@cases("""
Take Oak St to Elm Dr and stop | Take Oak Street to Elm Drive and stop
Follow Oak St. Then stop. | Follow Oak Street. Then stop.
42nd St NW is shut | forty second Street North West is shut
Visit St Paul with Dr Lee | Visit Saint Paul with Doctor Lee
Nooo, it is sooo far | No, it is so far
The Dr said so
""")
def test_a_short_form_is_read_by_its_neighbours(written, spoken):
    assert spell_out(written) == spoken
